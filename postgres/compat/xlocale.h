// conda-forge's servers were configured with a C library that has this header. Newer ones do not.

#include <locale.h>
