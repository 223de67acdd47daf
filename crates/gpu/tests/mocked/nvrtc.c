// An NVRTC of version MAJOR.MINOR that knows GPUs up to NEWEST. Its "code" only says what it was made for.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const int architectures[] = {75, 80, 90, NEWEST};
static char architecture[32], code[64], message[64];

int nvrtcVersion(int* major, int* minor) { return *major = MAJOR, *minor = MINOR, 0; }
int nvrtcGetNumSupportedArchs(int* count) { return *count = 4, 0; }
int nvrtcGetSupportedArchs(int* all) { return memcpy(all, architectures, sizeof architectures), 0; }
int nvrtcCreateProgram() { return 0; }
int nvrtcDestroyProgram() { return 0; }

int nvrtcCompileProgram(void* program, int count, const char** options) {
    // As the real one does, it asks the loader for its built-ins by name.
    char builtins[40];
    sprintf(builtins, "libnvrtc-builtins.so.%d.%d", MAJOR, MINOR);
    if (!dlopen(builtins, RTLD_NOW)) return sprintf(message, "failed to open %s", builtins), 7;
    strcpy(architecture, strchr(options[0], '=') + 1);
    if (atoi(strchr(architecture, '_') + 1) > NEWEST) return strcpy(message, "invalid architecture"), 5;
    sprintf(code, "%d %s", MAJOR, architecture);
    return 0;
}

int nvrtcGetProgramLogSize(void* program, size_t* size) { return *size = strlen(message) + 1, 0; }
int nvrtcGetProgramLog(void* program, char* to) { return strcpy(to, message), 0; }
int nvrtcGetPTXSize(void* program, size_t* size) { return *size = strlen(code) + 1, 0; }
int nvrtcGetPTX(void* program, char* to) { return strcpy(to, code), 0; }
// There is no machine code for a virtual architecture.
int nvrtcGetCUBINSize(void* program, size_t* size) { return *size = *architecture == 's' ? strlen(code) + 1 : 0, 0; }
int nvrtcGetCUBIN(void* program, char* to) { return *architecture == 's' && !strcpy(to, code); }
