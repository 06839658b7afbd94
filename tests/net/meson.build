# The NCCL net plugin, loaded as NCCL loads it, on the harness of tests/system.

net_driver = static_library(
  'net_driver',
  'driver.c',
  c_args: '-DPLUGIN_PATH="@0@"'.format(nccl_net_plugin.full_path()),
  dependencies: system_dependencies,
)

foreach name : ['closing', 'connecting', 'traffic', 'transfers']
  program = executable(
    'net_' + name,
    name + '.c',
    link_with: [net_driver, system_harness],
    dependencies: system_dependencies,
    # LeakSanitizer looks up a hook in the program.
    export_dynamic: true,
  )
  test(name, program, suite: 'net', depends: [raild, nccl_net_plugin], timeout: 600)
endforeach

net_devices = executable(
  'net_devices',
  'devices.c',
  link_with: [net_driver, system_harness],
  dependencies: [system_dependencies, cuda_support],
  export_dynamic: true,
)
test(
  'devices',
  net_devices,
  suite: 'net',
  env: cuda_environment,
  depends: [cuda_stand_in, raild, nccl_net_plugin],
  timeout: 600,
)
bundle_checks += net_devices
