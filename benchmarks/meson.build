executable('matching', 'matching.c', dependencies: sennit_dep)
