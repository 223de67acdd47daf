/* Umiak's OCR pipeline. A call that fails prints why and gives NULL; UmiakLastError has the text. */

#ifndef UMIAK_OCR_H
#define UMIAK_OCR_H

#include "pd_utils.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Several threads can read with one pipeline at once. */
typedef struct UmiakOcr UmiakOcr;

/* Each model is a path or a published name. `options` is NULL or a JSON object with any of "characters",
   "page_orientation", "unwarping", "line_orientation", "backend", "precision", "devices" and "threads". */
UmiakOcr* UmiakOcrCreate(const char* detector, const char* recognizer, const char* options);
void UmiakOcrDestroy(UmiakOcr* ocr);

/* Each gives a JSON array in UTF-8, with PaddleX's result for each page. `settings` is NULL or a JSON object, such as
   {"box_thresh": 0.5, "word_boxes": true}. */

/* The contents of an image file or a PDF. */
char* UmiakOcrReadFile(const UmiakOcr* ocr, const uint8_t* contents, size_t size, const char* settings);
/* Blue, green and red bytes, as in OpenCV, in rows that start `stride` bytes apart. */
char* UmiakOcrReadPixels(const UmiakOcr* ocr, const uint8_t* pixels, size_t width, size_t height, size_t stride,
    const char* settings);
void UmiakTextDestroy(char* text);

#ifdef __cplusplus
}
#endif

#endif
