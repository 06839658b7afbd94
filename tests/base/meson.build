test_reference = declare_dependency(
  link_with: static_library('test_reference', 'reference.c', dependencies: base),
  dependencies: [base, cc.find_library('m')],
)

foreach name : ['element', 'fault', 'map', 'text']
  test(
    name,
    executable('test_' + name, 'test_@0@.c'.format(name), dependencies: [test_reference, cmocka]),
    suite: 'base',
  )
endforeach

fold_units_tested = []
foreach unit : fold_unit_table
  fold_units_tested += unit[0]
endforeach

# Few machines can run the AVX-512 unit, so its 64-byte source is also built for plain x86-64. That
# covers all of it but the intrinsics. It is slow to compile, and far slower with sanitizers.
fold_stand_in = []
if host_machine.cpu_family() == 'x86_64' and get_option('b_sanitize') == 'none'
  fold_units_tested += 'wide'
  fold_stand_in = declare_dependency(
    compile_args: '-DWITH_WIDE_UNIT',
    link_with: static_library(
      'fold_wide',
      fold_kernel_source,
      include_directories: root_include,
      c_args: ['-DUNIT=fold_unit_wide', '-DUNIT_NAME="wide"', '-DVECTOR_BYTES=64', '-Wno-psabi'],
      override_options: ['optimization=1', 'debug=false'],
    ),
  )
endif

test_fold = executable(
  'test_fold',
  'test_fold.c',
  dependencies: [test_reference, fold_stand_in, cmocka],
)
foreach unit : fold_units_tested
  test('fold_' + unit, test_fold, args: unit, suite: 'base', timeout: 120)
endforeach
