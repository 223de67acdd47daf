/* The C library as Paddle's bindings use it.
   predictor GRAPH WEIGHTS IMAGES SCORES: the example model, then raw float32 files of [3, 1, 16, 16] and [3, 3]. */

#include <math.h>
#include <pthread.h>
#include <string.h>

#include "check.h"
#include "pd_inference_api.h"

enum { PIXELS = 3 * 16 * 16, SCORES = 9 };
static int32_t image_shape[] = {3, 1, 16, 16};
static const char *graph, *weights;
static float *images, *expected;

static int has_error(const char* part) { return strstr(UmiakLastError(), part) != NULL; }

static PD_Predictor* create(PD_Config* config) {
  PD_Predictor* predictor = PD_PredictorCreate(config);
  PD_ConfigDestroy(config);
  return predictor;
}

static PD_Config* example(void) {
  PD_Config* config = PD_ConfigCreate();
  PD_ConfigSetModel(config, graph, weights);
  return config;
}

static PD_Tensor* output_of(PD_Predictor* predictor) {
  PD_OneDimArrayCstr* names = PD_PredictorGetOutputNames(predictor);
  CHECK(names->size == 1 && PD_PredictorGetOutputNum(predictor) == 1);
  PD_Tensor* output = PD_PredictorGetOutputHandle(predictor, names->data[0]);
  CHECK(strcmp(PD_TensorGetName(output), names->data[0]) == 0);
  PD_OneDimArrayCstrDestroy(names);
  return output;
}

static void check_scores(PD_Tensor* output) {
  PD_OneDimArrayInt32* shape = PD_TensorGetShape(output);
  CHECK(shape->size == 2 && shape->data[0] == 3 && shape->data[1] == 3);
  PD_OneDimArrayInt32Destroy(shape);
  float scores[SCORES];
  PD_TensorCopyToCpuFloat(output, scores);
  PD_PlaceType place;
  int32_t count;
  const float* in_place = PD_TensorDataFloat(output, &place, &count);
  CHECK(place == PD_PLACE_CPU && count == SCORES);
  for (int i = 0; i < SCORES; i++) CHECK(fabsf(scores[i] - expected[i]) < 1e-5f && in_place[i] == scores[i]);
}

/* As PaddleSharp does, it destroys the input's handle before the run. */
static void* run(void* predictor) {
  PD_Tensor* input = PD_PredictorGetInputHandle(predictor, "image");
  PD_TensorReshape(input, 4, image_shape);
  PD_TensorCopyFromCpuFloat(input, images);
  PD_TensorDestroy(input);
  CHECK(PD_PredictorRun(predictor));
  PD_PredictorClearIntermediateTensor(predictor);
  PD_PredictorTryShrinkMemory(predictor);
  PD_Tensor* output = output_of(predictor);
  check_scores(output);
  PD_TensorDestroy(output);
  return NULL;
}

static void settings_come_back(void) {
  CHECK(strncmp(PD_GetVersion(), "version: 3.3.1\n", 15) == 0);
  PD_Config* config = example();
  CHECK(strcmp(PD_ConfigGetProgFile(config), graph) == 0 && strcmp(PD_ConfigGetModelDir(config), "") == 0);
  CHECK(PD_ConfigIrOptim(config) && !PD_ConfigMkldnnEnabled(config) && !PD_ConfigUseGpu(config));
  PD_ConfigSwitchIrOptim(config, FALSE);
  PD_ConfigEnableMKLDNN(config);
  PD_ConfigDeletePass(config, "any_pass");
  PD_ConfigSetCpuMathLibraryNumThreads(config, 10);
  PD_ConfigEnableUseGpu(config, 500, 1, PD_PRECISION_HALF);
  CHECK(!PD_ConfigIrOptim(config) && PD_ConfigMkldnnEnabled(config) && PD_ConfigOnednnEnabled(config));
  CHECK(PD_ConfigGetCpuMathLibraryNumThreads(config) == 10 && PD_ConfigGpuDeviceId(config) == 1);
  PD_ConfigDisableGpu(config);
  PD_Cstr* summary = PD_ConfigSummary(config);
  CHECK(summary->size == strlen(summary->data) + 1);
  PD_CstrDestroy(summary);
  PD_OneDimArrayCstrDestroy(PD_ConfigAllPasses(config));
  free((void*)PD_ConfigShapeRangeInfoPath(config));

  PD_Predictor* predictor = create(config);
  PD_IOInfos* infos = PD_PredictorGetInputInfos(predictor);
  const PD_IOInfo* info = infos->io_info[0];
  CHECK(infos->size == 1 && strcmp(info->name->data, "image") == 0 && info->dtype == PD_DATA_FLOAT32);
  CHECK(info->shape->size == 4 && info->shape->data[0] == -1 && info->shape->data[1] == 1);
  PD_IOInfosDestroy(infos);
  run(predictor);
  PD_PredictorDestroy(predictor);
}

static void a_model_in_memory_and_data_in_place(void) {
  size_t graph_size, weights_size;
  char *graph_bytes = read_file(graph, &graph_size), *weight_bytes = read_file(weights, &weights_size);
  PD_Config* config = PD_ConfigCreate();
  PD_ConfigSetModelBuffer(config, graph_bytes, graph_size, weight_bytes, weights_size);
  free(graph_bytes);
  free(weight_bytes);
  PD_Predictor* predictor = create(config);
  PD_Tensor *input = PD_PredictorGetInputHandle(predictor, "image"), *output = output_of(predictor);
  PD_TensorReshape(input, 4, image_shape);
  float* data = PD_TensorMutableDataFloat(input, PD_PLACE_CPU);
  CHECK(PD_PredictorRun(predictor));
  memcpy(data, images, PIXELS * sizeof(float));
  CHECK(PD_PredictorRun(predictor));
  check_scores(output);

  size_t offsets[] = {0, 1, 3};
  PD_OneDimArraySize level = {3, offsets}, *levels[] = {&level};
  PD_TwoDimArraySize given = {1, levels};
  PD_TensorSetLod(input, &given);
  PD_TwoDimArraySize* lod = PD_TensorGetLod(input);
  CHECK(lod->size == 1 && lod->data[0]->size == 3 && lod->data[0]->data[2] == 3);
  PD_TwoDimArraySizeDestroy(lod);
  PD_PredictorDestroy(predictor);
  PD_TensorDestroy(input);
  PD_TensorDestroy(output);
}

static void* destroy_tensor(void* tensor) { return PD_TensorDestroy(tensor), NULL; }
static void* destroy_predictor(void* predictor) { return PD_PredictorDestroy(predictor), NULL; }

static void on_another_thread(void* (*work)(void*), void* argument) {
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, work, argument) == 0 && pthread_join(thread, NULL) == 0);
}

/* As Go's finalizers do. */
static void objects_are_freed_in_any_order_on_any_thread(void) {
  for (int order = 0; order < 4 * 4 * 4 * 4; order++) {
    int steps[] = {order & 3, order >> 2 & 3, order >> 4 & 3, order >> 6};
    if ((1 << steps[0] | 1 << steps[1] | 1 << steps[2] | 1 << steps[3]) != 15) continue;
    PD_Predictor *first = create(example()), *clone = PD_PredictorClone(first);
    pthread_t threads[2];
    CHECK(!pthread_create(&threads[0], NULL, run, first) && !pthread_create(&threads[1], NULL, run, clone));
    CHECK(!pthread_join(threads[0], NULL) && !pthread_join(threads[1], NULL));
    void* objects[] = {first, clone, PD_PredictorGetInputHandle(first, "image"), output_of(clone)};
    for (int i = 0; i < 4; i++) {
      on_another_thread(steps[i] < 2 ? destroy_predictor : destroy_tensor, objects[steps[i]]);
      objects[steps[i]] = NULL;
      if (objects[1]) run(objects[1]);
      if (objects[3]) check_scores(objects[3]);
    }
  }
}

static void a_failed_run_leaves_no_old_results(void) {
  PD_Predictor* predictor = create(example());
  PD_Tensor *input = PD_PredictorGetInputHandle(predictor, "image"), *output = output_of(predictor);
  CHECK(!PD_PredictorRun(predictor) && has_error("`image` holds no data"));
  PD_TensorCopyFromCpuFloat(input, images);
  CHECK(has_error("reshape `image`"));
  CHECK(!PD_PredictorGetInputHandle(predictor, "x") && has_error("its inputs are `image`"));
  run(predictor);
  int64_t untouched[SCORES] = {7};
  PD_TensorCopyToCpuInt64(output, untouched);
  CHECK(untouched[0] == 7 && has_error("float32, not int64"));

  int32_t negative[] = {-1, 1, 16, 16};
  PD_TensorReshape(input, 4, negative);
  PD_TensorCopyFromCpuFloat(input, images);
  CHECK(!PD_PredictorRun(predictor));
  PD_OneDimArrayInt32* shape = PD_TensorGetShape(output);
  CHECK(shape->size == 1 && shape->data[0] == 0);
  PD_OneDimArrayInt32Destroy(shape);
  PD_TensorDestroy(input);
  PD_TensorDestroy(output);
  PD_PredictorDestroy(predictor);
}

/* The bindings expect an exception, and so go on with the null that they get instead. */
static void null_is_harmless(void) {
  PD_Config* config = example();
  PD_ConfigEnableTensorRtDla(config, 0);
  CHECK(!create(config) && has_error("PD_ConfigEnableTensorRtDla is not supported"));
  config = PD_ConfigCreate();
  PD_ConfigSetModel(config, "absent.pdmodel", "absent.pdiparams");
  CHECK(!create(config) && has_error("absent.pdmodel"));
  CHECK(!create(NULL) && !PD_PredictorClone(NULL) && !PD_PredictorRun(NULL) && !PD_ConfigUseGpu(NULL));
  PD_OneDimArrayCstr* names = PD_PredictorGetInputNames(NULL);
  CHECK(names->size == 0 && names->data && !PD_PredictorGetInputHandle(NULL, NULL));
  PD_OneDimArrayCstrDestroy(names);
  PD_TensorReshape(NULL, 4, image_shape);
  PD_TensorCopyFromCpuFloat(NULL, images);
  PD_TensorDestroy(NULL);
  PD_PredictorDestroy(NULL);
  PD_IOInfosDestroy(NULL);
}

int main(int count, char** words) {
  CHECK(count == 5);
  size_t size;
  graph = words[1], weights = words[2];
  images = (float*)read_file(words[3], &size);
  CHECK(size == PIXELS * sizeof(float));
  expected = (float*)read_file(words[4], &size);

  settings_come_back();
  a_model_in_memory_and_data_in_place();
  objects_are_freed_in_any_order_on_any_thread();
  a_failed_run_leaves_no_old_results();
  null_is_harmless();
  free(images);
  free(expected);
  return 0;
}
