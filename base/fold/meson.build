fold_sources = files('fold.c')

# Name, bytes in a vector, instruction set.
fold_unit_table = [['portable', 16, []]]
if host_machine.cpu_family() == 'x86_64'
  fold_unit_table += [
    ['avx2', 32, ['-mavx2', '-mf16c']],
    ['avx512', 64, ['-mavx512bw', '-mavx512dq', '-mavx512vl']],
  ]
endif

# Tracking variables through this much inlining costs more than compiling it: keep line numbers.
fold_kernel_source = files('kernel.c')
fold_kernel_args = get_option('debug') ? ['-g1'] : []
if get_option('b_sanitize').contains('address') and cc.get_id() == 'gcc'
  # Tracking scopes would force every inlined vector onto the stack.
  fold_kernel_args += '-fno-sanitize-address-use-after-scope'
endif

# Unoptimised, each kernel would hold the code of all of them. Sanitizers make level 2 slow to build.
fold_optimization = get_option('b_sanitize') == 'none' ? '2' : '1'

fold_units = []
foreach unit : fold_unit_table
  fold_units += static_library(
    'fold_' + unit[0],
    fold_kernel_source,
    include_directories: root_include,
    c_args: fold_kernel_args + unit[2] + [
      '-DUNIT=fold_unit_@0@'.format(unit[0]),
      '-DUNIT_NAME="@0@"'.format(unit[0]),
      '-DVECTOR_BYTES=@0@'.format(unit[1]),
    ],
    override_options: ['optimization=' + fold_optimization],
  )
endforeach
