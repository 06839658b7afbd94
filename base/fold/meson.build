fold_sources = []
fold_units = []
