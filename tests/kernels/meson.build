test_fold_kernels = executable(
  'test_fold_kernels',
  'test_fold.c',
  gpu_kernel_sources['fold'],
  dependencies: [gpu, fold_trials],
)
test('fold_kernels', test_fold_kernels, args: 'host', suite: 'kernels', timeout: 120)
test(
  'fold_launches',
  test_fold_kernels,
  args: ['driver', 'test_c*'],
  env: cuda_environment,
  depends: cuda_stand_in,
  suite: 'kernels',
  timeout: 120,
)

# Test programs that also pass on a real driver, with no arguments. './dev gpu-bundle' packs them.
bundle_checks = [test_fold_kernels]
