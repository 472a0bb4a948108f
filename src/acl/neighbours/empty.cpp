// For the libraries that programs link and call nothing in.
