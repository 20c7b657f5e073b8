// Stands in for TFLite Micro's resolver, with the ops that kgate writes. Like the real one, it
// refuses an op twice, and more ops than it has room for.
#pragma once

#include <set>
#include <string>

enum TfLiteStatus { kTfLiteOk, kTfLiteError };

namespace tflite {

struct MicroOpResolver {
  std::set<std::string> ops;
};

// A type for each kernel, so that one op's kernel cannot be given to another.
#define KERNEL(op)         \
  struct Kernel_##op {};   \
  inline Kernel_##op Register_##op##_INT16() { return {}; }
KERNEL(ADD) KERNEL(FULLY_CONNECTED) KERNEL(SOFTMAX)
#undef KERNEL

template <unsigned room>
class MicroMutableOpResolver : public MicroOpResolver {
 public:
  TfLiteStatus AddAdd(Kernel_ADD = {}) { return add("ADD"); }
  TfLiteStatus AddConcatenation() { return add("CONCATENATION"); }
  TfLiteStatus AddFullyConnected(Kernel_FULLY_CONNECTED = {}) { return add("FULLY_CONNECTED"); }
  TfLiteStatus AddGather() { return add("GATHER"); }
  TfLiteStatus AddLogistic() { return add("LOGISTIC"); }
  TfLiteStatus AddMul() { return add("MUL"); }
  TfLiteStatus AddPad() { return add("PAD"); }
  TfLiteStatus AddQuantize() { return add("QUANTIZE"); }
  TfLiteStatus AddReshape() { return add("RESHAPE"); }
  TfLiteStatus AddSlice() { return add("SLICE"); }
  TfLiteStatus AddSoftmax(Kernel_SOFTMAX = {}) { return add("SOFTMAX"); }
  TfLiteStatus AddSub() { return add("SUB"); }
  TfLiteStatus AddTanh() { return add("TANH"); }
  TfLiteStatus AddTranspose() { return add("TRANSPOSE"); }

 private:
  TfLiteStatus add(const char* op) {
    return ops.size() < room && ops.insert(op).second ? kTfLiteOk : kTfLiteError;
  }
};

}  // namespace tflite
