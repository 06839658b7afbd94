plan_checks = static_library(
  'plan_checks',
  'inspect.c',
  'interpreter.c',
  'memory.c',
  'scenario.c',
  'wirings.c',
  dependencies: [plan, cmocka],
)

foreach name : ['properties', 'bounds', 'faults', 'packed', 'gpus']
  test(
    'plan_' + name,
    executable(
      'test_plan_' + name,
      'test_@0@.c'.format(name),
      link_with: plan_checks,
      dependencies: [plan, cmocka],
    ),
    suite: 'plan',
    timeout: 120,
  )
endforeach
