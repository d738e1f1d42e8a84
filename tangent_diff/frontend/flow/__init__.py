"""Control flow: branches, loops and iterators, and the joins where paths meet."""
