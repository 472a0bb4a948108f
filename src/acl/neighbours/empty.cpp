// The source of the empty libraries, which exist only because programs name them when they link.
