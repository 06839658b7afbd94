example_allreduce = executable('allreduce', 'allreduce.c', dependencies: librail)
