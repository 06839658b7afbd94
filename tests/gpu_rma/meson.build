# One-sided calls, dispatch and combine on GPUs, with real daemons and ranks on the stand-in driver.
# Cases are chosen as in tests/system. The GPU bundle runs the same programs on a real driver.

gpu_rma_image = []
if nvcc.found()
  gpu_rma_image = custom_target(
    input: 'kernels.c',
    output: 'one_sided.fatbin',
    depfile: 'one_sided.fatbin.d',
    command: compile_for_gpus,
  )
endif
gpu_rma_support = static_library(
  'gpu_rma_support',
  'kernels.c',
  'support.c',
  custom_target(
    output: 'test_images.c',
    command: [embed_images, 'test_images', gpu_rma_image],
    capture: true,
  ),
  dependencies: [system_dependencies, cuda_support],
)

foreach name : ['endings', 'experts', 'transfers']
  program = executable(
    'gpu_rma_' + name,
    name + '.c',
    link_with: [gpu_rma_support, handover_support, moe_support, rma_support, system_harness],
    dependencies: [system_dependencies, cuda_support],
    # LeakSanitizer looks up a hook in the program.
    export_dynamic: true,
  )
  test(
    'gpu-rma-' + name,
    program,
    suite: 'gpu',
    env: cuda_environment,
    depends: [cuda_stand_in, raild],
    timeout: 600,
  )
  bundle_checks += program
endforeach
