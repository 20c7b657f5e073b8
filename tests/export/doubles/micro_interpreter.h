// Stands in for TFLite Micro's API, with serve.py running the model at the other end of standard
// input and output. Like the real arena, it spoils the inputs during a step.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstring>
#include <vector>

extern const size_t model_bytes;

enum TfLiteStatus { kTfLiteOk };

struct TfLiteTensor {
  union { char* raw; int16_t* i16; int32_t* i32; } data;
};

namespace tflite {

inline const void* GetModel(const void* bytes) { return bytes; }
inline int Register_ADD_INT16() { return 0; }
inline int Register_FULLY_CONNECTED_INT16() { return 0; }
inline int Register_SOFTMAX_INT16() { return 0; }

template <unsigned>
struct MicroMutableOpResolver {
#define OP(name) void Add##name(int = 0) {}
  OP(Add) OP(FullyConnected) OP(Gather) OP(Logistic) OP(Mul) OP(Quantize) OP(Reshape) OP(Softmax)
  OP(Concatenation) OP(Sub) OP(Tanh)
};

class MicroInterpreter {
  using Bytes = std::vector<char>;

 public:
  template <class Resolver>
  MicroInterpreter(const void* model, const Resolver&, uint8_t*, size_t) : model_(model) {}

  TfLiteStatus AllocateTensors() {
    send(model_, model_bytes);
    for (auto* tensors : {&inputs_, &outputs_}) {
      Bytes sizes = receive();
      for (size_t i = 0; i < sizes.size(); i += 4) {
        tensors->emplace_back(*reinterpret_cast<int32_t*>(&sizes[i]));
      }
    }
    shape_ = receive();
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
  std::vector<Bytes> inputs_, outputs_;
  Bytes shape_;
  TfLiteTensor tensor_;
};

}  // namespace tflite
