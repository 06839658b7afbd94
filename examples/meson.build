if not is_variable('librail')
  subdir_done()
endif

example_allreduce = executable('allreduce', 'allreduce.c', dependencies: librail)
