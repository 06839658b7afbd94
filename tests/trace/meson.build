trace_arguments = '-DRAILCTL_PATH="@0@"'.format(railctl.full_path())
trace_support = static_library(
  'trace_support',
  'files.c',
  'subject.c',
  'tracer.c',
  c_args: trace_arguments,
  dependencies: [system_dependencies, chakra],
)

foreach name : ['contents', 'endings']
  program = executable(
    'trace_' + name,
    name + '.c',
    c_args: trace_arguments,
    link_with: [trace_support, system_harness],
    dependencies: [system_dependencies, chakra],
    # LeakSanitizer looks up a hook in the program.
    export_dynamic: true,
  )
  test('trace-' + name, program, suite: 'trace', depends: [raild, railctl], timeout: 300)
endforeach
