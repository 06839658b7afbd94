example_allreduce = executable('allreduce', 'allreduce.c', dependencies: librail)
example_regroup = executable('regroup', 'regroup.c', dependencies: librail)
example_halo = executable('halo', 'halo.c', dependencies: librail)

if nvcc.found()
  custom_target(
    input: 'halo_kernel.cu',
    output: 'halo_kernel.fatbin',
    depfile: 'halo_kernel.d',
    command: [compile_for_gpus, '-I' + meson.project_source_root() / 'libclient/include'],
    build_by_default: true,
  )
endif
