// A CUDA driver of this VERSION, for a GPU of this CAPABILITY, with or without POOLS. Its device memory is host
// memory, and every kernel adds STEP to the number that its argument points at.
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { INVALID = 1, INVALID_IMAGE = 200, NO_CONTEXT = 201, NOT_SUPPORTED = 801 };
static pid_t owner;
static _Thread_local int depth;

// A child that calls its parent's driver may hang or corrupt it.
static int usable(void) {
    if (owner != getpid()) abort();
    return depth > 0 ? 0 : NO_CONTEXT;
}
#define NOTHING(name) int name() { return usable(); }
#define CREATE(name) int name(void** handle) { return *handle = calloc(1, 512), usable(); }

int cuInit() { return owner = getpid(), 0; }
int cuDriverGetVersion(int* version) { return *version = VERSION, 0; }
int cuGetErrorString(int status, const char** text) { return *text = status == INVALID_IMAGE ? "invalid image" : "no", 0; }
int cuDeviceGetCount(int* count) { return *count = 1, 0; }
int cuDeviceGet(int* device) { return *device = 0; }
int cuDeviceGetName(char* name) { return strcpy(name, "Mock GPU"), 0; }
int cuDeviceGetAttribute(int* value, int which) {
    return *value = which == 75 ? CAPABILITY / 10 : which == 76 ? CAPABILITY % 10 : which == 115 ? POOLS : 64, 0;
}
int cuDevicePrimaryCtxRetain(void** context) { return *context = &owner, 0; }
int cuCtxGetCurrent(void** context) { return usable(), *context = depth ? &owner : NULL, 0; }
int cuCtxPushCurrent_v2() { return depth++, usable(); }
int cuCtxPopCurrent_v2() { return usable(), depth--, 0; }

int cuModuleLoadData(void** module, const char* code) { return atoi(code) > VERSION / 1000 || !*code ? INVALID_IMAGE : usable(); }
static void run(unsigned*** arguments) { **arguments[0] += STEP; }
int cuLaunchKernelEx(void* config, void* function, unsigned*** arguments) { return run(arguments), usable(); }

// The last allocation that was freed is reused at once on its own stream, and on any after a wait for the GPU.
static struct { void *address, *stream; size_t bytes; int is_idle; } spare;
static void* allocate(size_t bytes) {
    size_t* block = malloc(bytes + sizeof(size_t));
    return *block = bytes, block + 1;
}
int cuMemPoolCreate(void** pool) { return *pool = &spare, POOLS ? usable() : NOT_SUPPORTED; }
int cuMemAllocFromPoolAsync(void** address, size_t bytes, void* pool, void* stream) {
    int reuses = spare.address && spare.bytes == bytes && (spare.is_idle || spare.stream == stream);
    *address = reuses ? spare.address : allocate(bytes);
    if (reuses) spare.address = NULL;
    return usable();
}
int cuMemFreeAsync(size_t* address, void* stream) {
    if (!POOLS) abort();
    spare.address = address, spare.stream = stream, spare.bytes = address[-1], spare.is_idle = 0;
    return usable();
}
int cuMemAlloc_v2(void** address, size_t bytes) { return *address = allocate(bytes), usable(); }
int cuMemFree_v2(size_t* address) { return spare.address = address, spare.bytes = address[-1], spare.is_idle = 1, usable(); }
int cuMemHostAlloc(void** address, size_t bytes) { return *address = malloc(bytes), usable(); }
int cuMemcpyAsync(void* to, void* from, size_t bytes) { return memcpy(to, from, bytes), usable(); }
int cuMemsetD8Async(void* to, unsigned char value, size_t bytes) { return memset(to, value, bytes), usable(); }

// A graph is a row of kernels, each of which must depend on the one before it.
struct Graph { size_t nodes, edges; unsigned* arguments[8]; };
struct KernelNode { void* function; unsigned geometry[7]; unsigned*** arguments; };
int cuGraphAddKernelNode_v2(void** node, struct Graph* graph, void* after, size_t count, struct KernelNode* kernel) {
    *node = &graph->arguments[graph->nodes];
    graph->arguments[graph->nodes++] = *kernel->arguments[0], graph->edges += count;
    return usable();
}
#if VERSION >= 12030
int cuGraphAddDependencies_v2(struct Graph* graph) { return graph->edges++, usable(); }
#endif
int cuGraphInstantiateWithFlags(void** instance, struct Graph* graph) {
    return *instance = graph, graph->edges + 1 == graph->nodes ? usable() : INVALID;
}
int cuGraphExecKernelNodeSetParams_v2(void* instance, unsigned** node, struct KernelNode* kernel) {
    return *node = *kernel->arguments[0], usable();
}
int cuGraphLaunch(struct Graph* graph) {
    for (size_t node = 0; node < graph->nodes; node++) *graph->arguments[node] += STEP;
    return usable();
}

CREATE(cuStreamCreate) CREATE(cuGraphCreate) CREATE(cuEventCreate) CREATE(cuModuleGetFunction)
NOTHING(cuCtxSynchronize) NOTHING(cuModuleUnload) NOTHING(cuFuncSetAttribute)
NOTHING(cuMemPoolDestroy) NOTHING(cuMemPoolSetAttribute) NOTHING(cuMemPoolTrimTo) NOTHING(cuMemFreeHost)
NOTHING(cuStreamDestroy_v2) NOTHING(cuStreamSynchronize) NOTHING(cuStreamQuery) NOTHING(cuStreamWaitEvent)
NOTHING(cuGraphKernelNodeSetAttribute) NOTHING(cuGraphDestroy) NOTHING(cuGraphExecDestroy)
NOTHING(cuEventDestroy_v2) NOTHING(cuEventRecord) NOTHING(cuEventSynchronize) NOTHING(cuEventElapsedTime)
NOTHING(cuTensorMapEncodeTiled) NOTHING(cuTensorMapEncodeIm2col)
