subdir('unit')
subdir('threads')
