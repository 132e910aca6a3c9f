// A real torch operator. It uses the stable ABI alone, which compiles in a second or two.
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/tensor.h>

#include <cmath>

using torch::stable::Tensor;

static void silu(Tensor out, Tensor input) {
  auto *to = static_cast<float *>(out.data_ptr());
  auto *from = static_cast<const float *>(input.data_ptr());
  for (int64_t i = 0; i < input.numel(); ++i) {
    to[i] = from[i] / (1.0f + std::exp(-from[i]));
  }
}

STABLE_TORCH_LIBRARY(localhub_activation, library) {
  library.def("silu(Tensor(a!) out, Tensor input) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(localhub_activation, CPU, library) {
  library.impl("silu", TORCH_BOX(&silu));
}
