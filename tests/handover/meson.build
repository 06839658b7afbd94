# Upgrades of real daemons under real ranks. Cases are chosen as in tests/system.

# Another build, from the same objects but for those that name the release.
raild_next = executable(
  'raild-next',
  'next.c',
  '../../daemon/main.c',
  '../../daemon/handover/arrival.c',
  '../../daemon/status/report.c',
  c_args: ['-URAILYARD_VERSION', '-DRAILYARD_VERSION="next"'],
  link_args: [
    '-Wl,--wrap=service_find_systemd,--wrap=daemon_run',
    '-Wl,--wrap=clients_keep,--wrap=clients_announce_handover',
  ],
  dependencies: control_plane,
)

handover_support = static_library(
  'handover_support',
  'support.c',
  c_args: '-DRAILD_NEXT_PATH="@0@"'.format(raild_next.full_path()),
  dependencies: system_dependencies,
)

foreach name : ['books', 'failures', 'puts', 'traffic', 'waits']
  program = executable(
    name,
    name + '.c',
    c_args: [
      '-DRAILD_PATH="@0@"'.format(raild.full_path()),
      '-DHAS_LIBFABRIC=@0@'.format(libfabric.found().to_int()),
    ],
    link_with: [handover_support, rma_support, system_harness],
    dependencies: system_dependencies,
    # LeakSanitizer looks up a hook in the program.
    export_dynamic: true,
  )
  test(
    name,
    program,
    suite: 'handover',
    env: ofi_providers['tcp']['env'],
    depends: [raild, raild_next],
    timeout: 600,
  )
endforeach

test(
  'tools',
  find_program('tools.sh'),
  suite: 'handover',
  protocol: 'tap',
  env: {'RAILCTL': railctl.full_path(), 'RAILD': raild.full_path()},
  depends: [railctl, raild],
  timeout: 120,
)
