/* Freeing lists, and asking for the version and the last error. */

#ifndef UMIAK_PD_UTILS_H
#define UMIAK_PD_UTILS_H

#include "pd_types.h"

#ifdef __cplusplus
extern "C" {
#endif

void PD_OneDimArrayInt32Destroy(PD_OneDimArrayInt32* list);
void PD_OneDimArrayInt64Destroy(PD_OneDimArrayInt64* list);
void PD_OneDimArraySizeDestroy(PD_OneDimArraySize* list);
void PD_OneDimArrayCstrDestroy(PD_OneDimArrayCstr* list);
void PD_TwoDimArraySizeDestroy(PD_TwoDimArraySize* list);
void PD_IOInfosDestroy(PD_IOInfos* list);
void PD_IOInfoDestroy(PD_IOInfo* info);
void PD_CstrDestroy(PD_Cstr* text);

/* "version: " and the release of Paddle that is imitated, then a line with Umiak's own. Not to be freed. */
const char* PD_GetVersion(void);

/* Why the last call that failed on this thread did so, as was also printed. Valid until the next failure. */
const char* UmiakLastError(void);

#ifdef __cplusplus
}
#endif

#endif
