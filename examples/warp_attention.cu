// Attention with one warp for each query: short and right, not fast.
#include <ATen/ATen.h>
#include <ATen/Dispatch.h>
#include <c10/cuda/CUDAException.h>
#include <torch/library.h>

constexpr int kWarp = 32, kMaxDim = 256, kWarpsPerBlock = 4;

template <typename T>
__global__ void attend(const T* q, const T* k, const T* v, T* out, int64_t rows,
                       int64_t rows_per_kv_head, int keys, int dim) {
  const int64_t row = int64_t(blockIdx.x) * kWarpsPerBlock + threadIdx.y;
  if (row >= rows) return;
  k += row / rows_per_kv_head * keys * dim;
  v += row / rows_per_kv_head * keys * dim;
  float query[kMaxDim / kWarp], sum[kMaxDim / kWarp] = {}, top = -INFINITY, total = 0;
#define EACH_CHANNEL \
  _Pragma("unroll") for (int i = 0, d = threadIdx.x; i < kMaxDim / kWarp; ++i, d += kWarp) if (d < dim)
  EACH_CHANNEL query[i] = float(q[row * dim + d]) / sqrtf(dim);
  for (int key = 0; key < keys; ++key, k += dim, v += dim) {
    float score = 0;
    EACH_CHANNEL score += query[i] * float(k[d]);
    for (int lane = kWarp / 2; lane; lane /= 2) score += __shfl_xor_sync(~0u, score, lane);
    const float new_top = fmaxf(top, score);
    const float shrink = expf(top - new_top), weight = expf(score - new_top);
    EACH_CHANNEL sum[i] = sum[i] * shrink + weight * float(v[d]);
    total = total * shrink + weight;
    top = new_top;
  }
  EACH_CHANNEL out[row * dim + d] = T(sum[i] / total);
}

// All three are [batch, heads, seq, dim].
at::Tensor forward(const at::Tensor& Q, const at::Tensor& K, const at::Tensor& V) {
  TORCH_CHECK_NOT_IMPLEMENTED(Q.size(3) <= kMaxDim, "head sizes go up to ", kMaxDim);
  const auto q = Q.contiguous(), k = K.contiguous(), v = V.contiguous();
  auto out = at::empty_like(q);
  const int64_t rows = q.numel() / q.size(3), per_kv_head = q.size(1) / k.size(1) * q.size(2);
  const dim3 blocks((rows + kWarpsPerBlock - 1) / kWarpsPerBlock), threads(kWarp, kWarpsPerBlock);
  AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, q.scalar_type(), "attend", [&] {
    attend<<<blocks, threads>>>(  // on the default stream
        q.data_ptr<scalar_t>(), k.data_ptr<scalar_t>(), v.data_ptr<scalar_t>(),
        out.data_ptr<scalar_t>(), rows, per_kv_head, k.size(2), q.size(3));
  });
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return out;
}

TORCH_LIBRARY(warp_attention, m) { m.def("forward(Tensor Q, Tensor K, Tensor V) -> Tensor"); }
TORCH_LIBRARY_IMPL(warp_attention, CUDA, m) { m.impl("forward", forward); }
