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

# Where the AVX-512 unit cannot run, its 64-byte source is also built for plain x86-64. That covers
# all of it but the intrinsics. It is slow to compile, and far slower with sanitizers.
lacks_avx512 = (
  host_machine.cpu_family() == 'x86_64'
  and meson.can_run_host_binaries()
  and cc.run('int main(void) { return __builtin_cpu_supports("avx512bw") != 0; }').returncode() == 0
)
fold_stand_in = []
if lacks_avx512 and get_option('b_sanitize') == 'none'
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

fold_trials = declare_dependency(
  link_with: static_library('fold_trials', 'trial.c', dependencies: [test_reference, cmocka]),
  dependencies: [test_reference, cmocka],
)

test_fold = executable(
  'test_fold',
  'test_fold.c',
  dependencies: [fold_trials, fold_stand_in],
)
foreach unit : fold_units_tested
  test('fold_' + unit, test_fold, args: unit, suite: 'base', timeout: 120)
endforeach
