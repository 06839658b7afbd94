# Real daemons and real ranks. One case runs by its name, or by a pattern:
#   build/tests/system/stalls --list
#   build/tests/system/stalls 'rank_never_posts/*'

system_dependencies = [librail, ipc, cmocka, jansson, threads, cc.find_library('m')]
system_harness = static_library(
  'system_harness',
  'harness/buffer.c',
  'harness/check.c',
  'harness/job.c',
  'harness/namespace.c',
  'harness/node.c',
  'harness/process.c',
  'harness/reference.c',
  'harness/scenario.c',
  'harness/trial.c',
  c_args: '-DRAILD_PATH="@0@"'.format(raild.full_path()),
  dependencies: system_dependencies,
)

# True where a program mostly sleeps or is brief, and so may run beside another.
system_tests = {
  'addresses': true,
  'arguments': true,
  'collectives': false,
  'communicators': true,
  'containers': true,
  'deaths': true,
  'forks': true,
  'idle': true,
  'joins': true,
  'launchers': true,
  'leftovers': true,
  'lifetimes': true,
  'limits': true,
  'memory': false,
  'messages': true,
  'mismatches': true,
  'numbers': true,
  'ordering': true,
  'requests': true,
  'stalls': true,
  'strays': true,
  'users': true,
}

# CI leaves these out of its sanitized pass, for time.
long_tests = ['collectives', 'idle', 'memory', 'stalls']

foreach name, parallel : system_tests
  program = executable(
    name,
    name + '.c',
    link_with: system_harness,
    dependencies: system_dependencies,
    # LeakSanitizer looks up a hook in the program.
    export_dynamic: true,
  )
  test(
    name,
    program,
    suite: name in long_tests ? ['system', 'long'] : 'system',
    depends: raild,
    is_parallel: parallel,
    # Together, so that a serial test does not hold up the parallel ones between.
    priority: parallel ? 0 : -1,
    timeout: 600,
  )
endforeach
