test(
  'traces',
  executable('test_traces', 'format.c', 'main.c', 'schedule.c', dependencies: [replay_core, cmocka]),
  suite: 'replay',
  timeout: 120,
)

test(
  'command',
  find_program('command.sh'),
  suite: 'replay',
  protocol: 'tap',
  env: {'RAILCTL': railctl.full_path(), 'SOURCE_ROOT': meson.project_source_root()},
  depends: [railctl, raild],
  timeout: 120,
)
