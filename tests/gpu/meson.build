# librail on device memory and streams, with real daemons and ranks on the stand-in driver. Cases
# are chosen as in tests/system. The GPU bundle runs the same programs on a real driver.

gpu_test_support = static_library(
  'gpu_test_support',
  'support.c',
  dependencies: [system_dependencies, cuda_support],
)

foreach name : ['failures', 'graphs', 'memory', 'operations', 'order']
  program = executable(
    'gpu_' + name,
    name + '.c',
    link_with: [gpu_test_support, system_harness],
    dependencies: [system_dependencies, cuda_support],
    # LeakSanitizer looks up a hook in the program.
    export_dynamic: true,
  )
  test(
    'gpu-' + name,
    program,
    suite: 'gpu',
    env: cuda_environment + {'RAILCTL': railctl.full_path()},
    depends: [cuda_stand_in, railctl, raild],
    timeout: 600,
  )
  bundle_checks += program
endforeach

gpu_absent = executable(
  'gpu_absent',
  'absent.c',
  link_with: system_harness,
  dependencies: system_dependencies,
  export_dynamic: true,
)
test('gpu-no-driver', gpu_absent, suite: 'gpu', depends: raild)
test('gpu-no-device', gpu_absent, suite: 'gpu', env: cuda_environment, depends: [cuda_stand_in, raild])

toolkit_include = nvcc.found() ? import('fs').parent(nvcc.full_path()) / '../include' : ''
if nvcc.found() and cc.has_header('cuda.h', args: ['-isystem', toolkit_include])
  test(
    'gpu-example',
    railctl,
    args: [
      ['run', '-n', '2', '--nodes', '2', '--'],
      executable(
        'gpu_allreduce',
        '../../examples/gpu_allreduce.c',
        c_args: ['-isystem', toolkit_include],
        link_with: cuda_stand_in,
        dependencies: librail,
      ),
    ],
    suite: 'gpu',
    env: cuda_environment + {'RAILD': raild.full_path()},
    depends: raild,
    timeout: 120,
  )
endif
