/* A model that is ready to run. A call that fails prints why, and gives NULL, FALSE or an empty list. */

#ifndef UMIAK_PD_PREDICTOR_H
#define UMIAK_PD_PREDICTOR_H

#include "pd_types.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The config stays the caller's, and can be destroyed at once. */
PD_Predictor* PD_PredictorCreate(PD_Config* config);
/* Shares the weights and kernels, and has empty tensors of its own: one for each thread. */
PD_Predictor* PD_PredictorClone(PD_Predictor* predictor);
/* Predictors and tensors can be destroyed in any order, on any thread. */
void PD_PredictorDestroy(PD_Predictor* predictor);

/* In feed order. */
size_t PD_PredictorGetInputNum(PD_Predictor* predictor);
PD_OneDimArrayCstr* PD_PredictorGetInputNames(PD_Predictor* predictor);
PD_IOInfos* PD_PredictorGetInputInfos(PD_Predictor* predictor);
PD_Tensor* PD_PredictorGetInputHandle(PD_Predictor* predictor, const char* name);

/* In fetch order. */
size_t PD_PredictorGetOutputNum(PD_Predictor* predictor);
PD_OneDimArrayCstr* PD_PredictorGetOutputNames(PD_Predictor* predictor);
PD_IOInfos* PD_PredictorGetOutputInfos(PD_Predictor* predictor);
PD_Tensor* PD_PredictorGetOutputHandle(PD_Predictor* predictor, const char* name);

/* Inputs persist between runs. After a failure, the outputs hold nothing and have the shape [0]. */
PD_Bool PD_PredictorRun(PD_Predictor* predictor);

/* These do nothing. */
void PD_PredictorClearIntermediateTensor(PD_Predictor* predictor);
uint64_t PD_PredictorTryShrinkMemory(PD_Predictor* predictor);

#ifdef __cplusplus
}
#endif

#endif
