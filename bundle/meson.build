# The programs of './dev gpu-bundle', and the list from which assemble.sh packs them.
if not nvcc.found()
  subdir_done()
endif

measure_image = custom_target(
  input: 'measure/kernels.c',
  output: 'measure.fatbin',
  depfile: 'measure.fatbin.d',
  command: compile_for_gpus,
)
measure_images = custom_target(
  output: 'measure_images.c',
  command: [embed_images, 'measure_images', measure_image],
  capture: true,
)

gpu_measure = executable(
  'gpu-measure',
  'measure/allreduce.c',
  'measure/job.c',
  'measure/kernels.c',
  'measure/machine.c',
  'measure/main.c',
  'measure/partner.c',
  'measure/reduce.c',
  'measure/rig.c',
  'measure/sharing.c',
  'measure/signals.c',
  'measure/step.c',
  'measure/turns.c',
  measure_images,
  dependencies: [librail, gpu, jansson],
)

gpu_report = executable(
  'gpu-report',
  'report/main.c',
  'report/steps.c',
  'report/table.c',
  '../tools/run/process.c',
  dependencies: [gpu, jansson],
)

bundle_lines = []
bundle_targets = []
foreach place, targets : {
  'bin': [raild, railctl, gpu_measure, gpu_report],
  'checks': bundle_checks,
  'lib': [librail_library],
  'lib/railyard': [libnccl, nccl_net_plugin],
}
  foreach target : targets
    bundle_lines += place + ' ' + target.full_path()
    bundle_targets += target
  endforeach
endforeach
configure_file(
  output: 'contents.txt',
  command: ['printf', '%s\\n', bundle_lines],
  capture: true,
)
alias_target('gpu-bundle', bundle_targets)

# A sanitizer's build is not one to bundle.
if get_option('b_sanitize') == 'none'
  test(
    'gpu-bundle',
    find_program('../tests/kernels/bundle.sh'),
    suite: ['bundle', 'long'],
    protocol: 'tap',
    env: cuda_environment + {
      'BUILD_ROOT': meson.project_build_root(),
      'RAILCTL': railctl.full_path(),
      'SOURCE_ROOT': meson.project_source_root(),
    },
    depends: [bundle_targets, cuda_stand_in],
    timeout: 600,
  )
endif
