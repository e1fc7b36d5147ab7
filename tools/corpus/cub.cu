// CUB's device-wide algorithms. Naming a call is enough to compile its kernels.
#include <cub/device/device_histogram.cuh>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_reduce.cuh>
#include <cub/device/device_scan.cuh>
#include <cub/device/device_select.cuh>

void algorithms(void* scratch, size_t bytes, float* keys, int* values, double* sums, unsigned char* pixels, int n) {
  cub::DeviceRadixSort::SortPairs(scratch, bytes, keys, keys + n, values, values + n, n);
  cub::DeviceScan::InclusiveSum(scratch, bytes, sums, sums + n, n);
  cub::DeviceReduce::Max(scratch, bytes, keys, keys + n, n);
  cub::DeviceSelect::Unique(scratch, bytes, values, values + n, values + 2 * n, n);
  cub::DeviceHistogram::HistogramEven(scratch, bytes, pixels, values, 257, 0, 256, n);
}
