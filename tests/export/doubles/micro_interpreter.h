// Stands in for TFLite Micro's API, with serve.py running the model at the other end of standard
// input and output. Like the real one, it loads a model only if the resolver has each of its ops,
// and spoils the inputs during a step.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstring>
#include <sstream>
#include <vector>

#include "micro_mutable_op_resolver.h"

extern const size_t model_bytes;

struct TfLiteTensor {
  union { char* raw; int16_t* i16; int32_t* i32; } data;
};

namespace tflite {

inline const void* GetModel(const void* bytes) { return bytes; }

class MicroInterpreter {
  using Bytes = std::vector<char>;

 public:
  MicroInterpreter(const void* model, const MicroOpResolver& resolver, uint8_t*, size_t)
      : model_(model), resolver_(resolver) {}

  TfLiteStatus AllocateTensors() {
    send(model_, model_bytes);
    const Bytes names = receive();
    for (auto* tensors : {&inputs_, &outputs_}) {
      Bytes sizes = receive();
      for (size_t i = 0; i < sizes.size(); i += 4) {
        tensors->emplace_back(*reinterpret_cast<int32_t*>(&sizes[i]));
      }
    }
    shape_ = receive();
    std::istringstream ops(std::string(names.begin(), names.end()));
    for (std::string op; ops >> op;) {
      if (!resolver_.ops.count(op)) return kTfLiteError;
    }
    return kTfLiteOk;
  }

  TfLiteStatus Invoke() {
    send(shape_.data(), shape_.size());
    for (Bytes& input : inputs_) {
      send(input.data(), input.size());
      std::memset(input.data(), 0x55, input.size());
    }
    for (Bytes& output : outputs_) output = receive();
    return kTfLiteOk;
  }

  TfLiteTensor* input(size_t i) { return view(inputs_.at(i)); }
  TfLiteTensor* output(size_t i) { return view(outputs_.at(i)); }
  size_t arena_used_bytes() const { return 0; }

 private:
  TfLiteTensor* view(Bytes& bytes) {
    tensor_.data.raw = bytes.data();
    return &tensor_;
  }

  static void send(const void* data, uint32_t size) {
    std::fwrite(&size, 4, 1, stdout);
    std::fwrite(data, 1, size, stdout);
    std::fflush(stdout);
  }

  static Bytes receive() {
    uint32_t size = 0;
    Bytes bytes(std::fread(&size, 4, 1, stdin) ? size : 0);
    bytes.resize(std::fread(bytes.data(), 1, bytes.size(), stdin));
    return bytes;
  }

  const void* model_;
  const MicroOpResolver& resolver_;
  std::vector<Bytes> inputs_, outputs_;
  Bytes shape_;
  TfLiteTensor tensor_;
};

}  // namespace tflite
