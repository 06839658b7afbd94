print_plans = executable('print_plans', 'print_plans.c', dependencies: [plan, libsodium])
print_segment = executable('print_segment', 'print_segment.c', dependencies: ipc)

versions_python = find_program('python3')
versions_setup = {
  'env': {
    'HAS_KERNELS': nvcc.found().to_string(),
    'LD_LIBRARY_PATH': cuda_stand_in_dir,
    'LIBNCCL': libnccl.full_path(),
    'LIBNCCL_NET': nccl_net_plugin.full_path(),
    'LIBRAIL': librail_library.full_path(),
    'PRINT_PLANS': print_plans.full_path(),
    'PRINT_SEGMENT': print_segment.full_path(),
    'PYTHONDONTWRITEBYTECODE': '1',
    'RAILCTL': railctl.full_path(),
    'RAILD': raild.full_path(),
    'STEADY_JOB': steady_job.full_path(),
  },
  'depends': [
    cuda_stand_in,
    libnccl,
    nccl_net_plugin,
    librail_library,
    print_plans,
    print_segment,
    railctl,
    raild,
    steady_job,
  ],
}

test(
  'records',
  versions_python,
  args: files('versions.py'),
  suite: 'versions',
  protocol: 'tap',
  timeout: 300,
  kwargs: versions_setup,
)
run_target(
  'record-versions',
  command: [versions_python, files('versions.py'), '--record'],
  kwargs: versions_setup,
)
