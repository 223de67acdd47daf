/* What a predictor is made from. Nothing is opened or judged before PD_PredictorCreate. */

#ifndef UMIAK_PD_CONFIG_H
#define UMIAK_PD_CONFIG_H

#include "pd_types.h"

#ifdef __cplusplus
extern "C" {
#endif

PD_Config* PD_ConfigCreate(void);
void PD_ConfigDestroy(PD_Config* config);
PD_Bool PD_ConfigIsValid(PD_Config* config);
PD_Cstr* PD_ConfigSummary(PD_Config* config);

/* The model. Buffers are copied. The strings that are returned belong to the config. */
void PD_ConfigSetModel(PD_Config* config, const char* graph, const char* weights);
void PD_ConfigSetModelDir(PD_Config* config, const char* folder);
void PD_ConfigSetProgFile(PD_Config* config, const char* graph);
void PD_ConfigSetParamsFile(PD_Config* config, const char* weights);
void PD_ConfigSetModelBuffer(PD_Config* config, const char* graph, size_t graph_size, const char* weights,
    size_t weights_size);
const char* PD_ConfigGetModelDir(PD_Config* config);
const char* PD_ConfigGetProgFile(PD_Config* config);
const char* PD_ConfigGetParamsFile(PD_Config* config);
PD_Bool PD_ConfigModelFromMemory(PD_Config* config);

/* The CPU, which is the default. The threads are 1 by default, and at most the cores. */
void PD_ConfigDisableGpu(PD_Config* config);
void PD_ConfigSetCpuMathLibraryNumThreads(PD_Config* config, int32_t threads);
int32_t PD_ConfigGetCpuMathLibraryNumThreads(PD_Config* config);

/* Both of these lead to the fastest GPU back end that works. Only the device and the precision matter. */
void PD_ConfigEnableUseGpu(PD_Config* config, uint64_t pool_mb, int32_t device, PD_PrecisionType precision);
void PD_ConfigEnableTensorRtEngine(PD_Config* config, int64_t workspace, int32_t batch, int32_t subgraph,
    PD_PrecisionType precision, PD_Bool is_static, PD_Bool calibrates);
PD_Bool PD_ConfigUseGpu(PD_Config* config);
PD_Bool PD_ConfigTensorRtEngineEnabled(PD_Config* config);
int32_t PD_ConfigGpuDeviceId(PD_Config* config);
int32_t PD_ConfigMemoryPoolInitSizeMb(PD_Config* config);

/* Records the inputs' shapes in a file. Release the path that is returned with free(). */
void PD_ConfigCollectShapeRangeInfo(PD_Config* config, const char* file);
PD_Bool PD_ConfigShapeRangeInfoCollected(PD_Config* config);
const char* PD_ConfigShapeRangeInfoPath(PD_Config* config);

/* Switches that change nothing here. Their getters give back what was set. */
void PD_ConfigSwitchIrOptim(PD_Config* config, PD_Bool on);
void PD_ConfigSwitchIrDebug(PD_Config* config, PD_Bool on);
void PD_ConfigEnableMemoryOptim(PD_Config* config, PD_Bool on);
void PD_ConfigEnableNewIR(PD_Config* config, PD_Bool on);
void PD_ConfigEnableNewExecutor(PD_Config* config, PD_Bool on);
void PD_ConfigUseOptimizedModel(PD_Config* config, PD_Bool on);
void PD_ConfigDisableFCPadding(PD_Config* config);
void PD_ConfigDisableGlogInfo(PD_Config* config);
void PD_ConfigEnableProfile(PD_Config* config);
void PD_ConfigEnableCudnn(PD_Config* config);
void PD_ConfigEnableGpuMultiStream(PD_Config* config);
void PD_ConfigEnableVarseqlen(PD_Config* config);
void PD_ConfigPartiallyRelease(PD_Config* config);
void PD_ConfigEnableONNXRuntime(PD_Config* config);
void PD_ConfigDisableONNXRuntime(PD_Config* config);
void PD_ConfigEnableORTOptimization(PD_Config* config);
void PD_ConfigEnableMKLDNN(PD_Config* config);
void PD_ConfigEnableONEDNN(PD_Config* config);
void PD_ConfigEnableMkldnnBfloat16(PD_Config* config);
void PD_ConfigEnableOnednnBfloat16(PD_Config* config);
void PD_ConfigEnableMkldnnInt8(PD_Config* config);
void PD_ConfigEnableOnednnInt8(PD_Config* config);
void PD_ConfigSetMkldnnCacheCapacity(PD_Config* config, int32_t capacity);
void PD_ConfigSetOnednnCacheCapacity(PD_Config* config, int32_t capacity);
void PD_ConfigSetMkldnnOp(PD_Config* config, size_t count, const char** operators);
void PD_ConfigSetOnednnOp(PD_Config* config, size_t count, const char** operators);
void PD_ConfigSetBfloat16Op(PD_Config* config, size_t count, const char** operators);
void PD_ConfigDisableTensorRtOPs(PD_Config* config, size_t count, const char** operators);
void PD_ConfigSetOptimCacheDir(PD_Config* config, const char* folder);
void PD_ConfigDeletePass(PD_Config* config, const char* pass);
void PD_ConfigAppendPass(PD_Config* config, const char* pass);
void PD_ConfigInsertPass(PD_Config* config, size_t position, const char* pass);
void PD_ConfigSetTrtDynamicShapeInfo(PD_Config* config, size_t count, const char** names, size_t* ranks,
    int32_t** least, int32_t** greatest, int32_t** usual, PD_Bool no_fp16_plugins);
void PD_ConfigEnableTunedTensorRtDynamicShape(PD_Config* config, const char* file, PD_Bool may_rebuild);
PD_Bool PD_ConfigIrOptim(PD_Config* config);
PD_Bool PD_ConfigUseFcPadding(PD_Config* config);
PD_Bool PD_ConfigMemoryOptimEnabled(PD_Config* config);
PD_Bool PD_ConfigNewIREnabled(PD_Config* config);
PD_Bool PD_ConfigNewExecutorEnabled(PD_Config* config);
PD_Bool PD_ConfigGlogInfoDisabled(PD_Config* config);
PD_Bool PD_ConfigProfileEnabled(PD_Config* config);
PD_Bool PD_ConfigCudnnEnabled(PD_Config* config);
PD_Bool PD_ConfigThreadLocalStreamEnabled(PD_Config* config);
PD_Bool PD_ConfigTensorRtOssEnabled(PD_Config* config);
PD_Bool PD_ConfigONNXRuntimeEnabled(PD_Config* config);
PD_Bool PD_ConfigMkldnnEnabled(PD_Config* config);
PD_Bool PD_ConfigOnednnEnabled(PD_Config* config);
PD_Bool PD_ConfigMkldnnBfloat16Enabled(PD_Config* config);
PD_Bool PD_ConfigOnednnBfloat16Enabled(PD_Config* config);
PD_Bool PD_ConfigMkldnnInt8Enabled(PD_Config* config);
PD_Bool PD_ConfigOnednnInt8Enabled(PD_Config* config);
PD_Bool PD_ConfigTensorRtDynamicShapeEnabled(PD_Config* config);
PD_Bool PD_ConfigTunedTensorRtDynamicShape(PD_Config* config);
PD_Bool PD_ConfigTrtAllowBuildAtRuntime(PD_Config* config);

/* After any of these, PD_PredictorCreate fails with its name. */
void PD_ConfigEnableXpu(PD_Config* config, int32_t l3_size, PD_Bool is_locked, PD_Bool tunes,
    const char* tuning_file, const char* precision, PD_Bool adapts_lengths, PD_Bool has_streams);
void PD_ConfigEnableNpu(PD_Config* config, int32_t device);
void PD_ConfigEnableCustomDevice(PD_Config* config, const char* kind, int32_t device,
    PD_PrecisionType precision);
void PD_ConfigEnableTensorRtDla(PD_Config* config, int32_t core);
void PD_ConfigEnableLiteEngine(PD_Config* config, PD_PrecisionType precision, PD_Bool zero_copy,
    size_t pass_count, const char** passes, size_t operator_count, const char** operators);
void PD_ConfigEnableMkldnnQuantizer(PD_Config* config);
void PD_ConfigSetExecStream(PD_Config* config, void* stream);

/* Always empty, false or 0. */
PD_OneDimArrayCstr* PD_ConfigAllPasses(PD_Config* config);
float PD_ConfigFractionOfGpuMemoryForPool(PD_Config* config);
int32_t PD_ConfigXpuDeviceId(PD_Config* config);
int32_t PD_ConfigNpuDeviceId(PD_Config* config);
int32_t PD_ConfigCustomDeviceId(PD_Config* config);
PD_Bool PD_ConfigUseXpu(PD_Config* config);
PD_Bool PD_ConfigUseNpu(PD_Config* config);
PD_Bool PD_ConfigUseCustomDevice(PD_Config* config);
PD_Bool PD_ConfigLiteEngineEnabled(PD_Config* config);
PD_Bool PD_ConfigTensorRtDlaEnabled(PD_Config* config);
PD_Bool PD_ConfigMkldnnQuantizerEnabled(PD_Config* config);

#ifdef __cplusplus
}
#endif

#endif
