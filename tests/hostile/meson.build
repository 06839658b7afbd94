# HOSTILE_SEED=N runs other seeds than the first.
test(
  'hostile',
  executable(
    'hostile',
    'hostile.c',
    'mischief.c',
    'offender.c',
    'one_sided.c',
    'vandal.c',
    link_with: system_harness,
    dependencies: system_dependencies,
    export_dynamic: true,
  ),
  suite: 'hostile',
  depends: raild,
  timeout: 900,
)

test(
  'hostile-lists',
  executable('lists', 'lists.c', dependencies: [ipc, cmocka]),
  suite: 'hostile',
)
