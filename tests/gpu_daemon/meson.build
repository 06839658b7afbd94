# The daemon's side of device memory, with real daemons on the stand-in driver. Cases are chosen as
# in tests/system.

raild_direct = raild
if libfabric.found()
  raild_direct = executable(
    'raild-direct',
    'mapping_nic.c',
    '../../daemon/main.c',
    link_args: '-Wl,--wrap=config_load,--wrap=ofi_fabric,--wrap=ofi_write',
    dependencies: [control_plane, ofi_headers],
  )
endif

foreach name, daemon : {'books': raild, 'direct': raild_direct, 'faults': raild, 'relays': raild}
  program = executable(
    'gpu_daemon_' + name,
    name + '.c',
    name == 'direct' ? ['../system/harness/node.c'] : [],
    c_args: [
      '-DRAILD_PATH="@0@"'.format(daemon.full_path()),
      '-DHAS_LIBFABRIC=@0@'.format(libfabric.found().to_int()),
    ],
    link_with: [gpu_test_support, handover_support, system_harness],
    dependencies: [system_dependencies, cuda_support],
    # LeakSanitizer looks up a hook in the program.
    export_dynamic: true,
  )
  test(
    'gpu-daemon-' + name,
    program,
    suite: 'gpu',
    env: cuda_environment + ofi_providers['tcp']['env'],
    depends: [cuda_stand_in, nvml_stand_in, daemon],
    timeout: 600,
  )
  bundle_checks += name == 'relays' ? [program] : []
endforeach

test(
  'gpu-nearness',
  find_program('nearness.sh'),
  args: executable('nearest', 'nearest.c', '../../daemon/gpus/nearness.c', dependencies: base),
  suite: 'gpu',
)
