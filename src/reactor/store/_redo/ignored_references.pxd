cpdef dict ignored_counts()
cpdef list reference_counts(list objects)
