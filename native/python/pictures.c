/* Bindings: pictures into tensors. */
#include "binding.h"
#include "jpeg.h"
#include "jpeg_writer.h"
#include "video_writer.h"

enum { MAX_TENSOR_SIDE = 16384, MAX_PICTURE_SIDE = 1 << 28, MAX_JPEG_SIDE = 65500 };

static PyObject *picture_error, *picture_too_large, *picture_needs_room;

/* The arguments that every fit ends with. */
typedef struct {
    PyObject *given_target, *given_out, *given_crop;
    Target target;
    double crop[4];
} Request;

static bool read_crop(PyObject *given, double crop[4])
{
    crop[0] = crop[1] = 0;
    crop[2] = crop[3] = 1;
    if (given == Py_None)
        return true;
    return PyArg_Parse(given, "(dddd);crop must be four numbers", &crop[0], &crop[1], &crop[2], &crop[3]) &&
           require(isfinite(crop[0]) && isfinite(crop[1]) && isfinite(crop[2]) && isfinite(crop[3]),
                   "crop must be finite");
}

static bool read_target(Loans *loans, PyObject *given, Target *t, Tensor *table)
{
    int planar, resize, bgr = false;
    PyObject *given_table;
    t->lead[0] = t->lead[1] = 0;
    if (!PyArg_ParseTuple(given, "iiipiiO|p(ii):target", &t->width, &t->height, &t->channels, &planar, &resize,
                          &t->fill, &given_table, &bgr, &t->lead[0], &t->lead[1]) ||
        !borrow(loans, given_table, "the table", NUMBERS, table))
        return false;
    t->planar = planar;
    t->bgr = bgr;
    t->resize = resize;
    t->item_size = table->type == TYPE_FLOAT32 ? 4 : 1;
    t->table = table->data;
    return require(t->width > 0 && t->width <= MAX_TENSOR_SIDE && t->height > 0 && t->height <= MAX_TENSOR_SIDE,
                   "a tensor's sides must be 1 to %d", MAX_TENSOR_SIDE) &&
           require(t->channels == 1 || t->channels == 3 || t->channels == 4, "a tensor must have 1, 3 or 4 channels") &&
           require(resize >= RESIZE_STRETCH && resize <= RESIZE_PAD, "resize must be 0 to 4") &&
           require(t->lead[0] >= 0 && t->lead[1] >= 0, "lead cannot be negative") &&
           require(t->fill >= 0 && t->fill <= 255, "fill must be 0 to 255") &&
           require(table->count == (size_t)t->channels * 256, "the table must have 256 values a channel");
}

static bool read_request(Loans *loans, Request *request)
{
    Target *t = &request->target;
    Tensor table, out;
    if (!read_target(loans, request->given_target, t, &table) ||
        !borrow(loans, request->given_out, "out", NUMBERS | WRITABLE, &out))
        return false;
    t->out = (void *)out.data;
    return require(out.type == table.type, "out must be of the table's type") &&
           require(out.count == (size_t)t->width * t->height * t->channels,
                   "out must hold %d x %d x %d values, not %zu", t->height, t->width, t->channels, out.count) &&
           read_crop(request->given_crop, request->crop);
}

static bool check_size(int width, int height)
{
    return require(width > 0 && width <= MAX_PICTURE_SIDE && height > 0 && height <= MAX_PICTURE_SIDE,
                   "a picture cannot be %d x %d", width, height);
}

static PyObject *placement(const Plan *plan)
{
    return Py_BuildValue("iiddddi", plan->upright[0], plan->upright[1], plan->scale[0], plan->offset[0], plan->scale[1],
                         plan->offset[1], plan->orientation);
}

static PyObject *fit_picture(Picture picture, int width, int height, int orientation, const Request *request)
{
    Plan plan = plan_fit(width, height, orientation, request->crop, &request->target);
    PyThreadState *thread = PyEval_SaveThread();
    bool done = fit(&picture, &plan, &request->target);
    PyEval_RestoreThread(thread);
    return done ? placement(&plan) : PyErr_NoMemory();
}

static PyObject *refuse(JpegStatus status, const Jpeg *jpeg)
{
    if (status == JPEG_FAULTY) {
        PyErr_SetString(picture_error, jpeg->fault);
    } else if (status == JPEG_TOO_LARGE || status == JPEG_NEEDS_ROOM) {
        bool large = status == JPEG_TOO_LARGE;
        PyObject *size = Py_BuildValue(large ? "ii" : "iiL", jpeg->width, jpeg->height, jpeg->needed_bytes);
        if (size)
            PyErr_SetObject(large ? picture_too_large : picture_needs_room, size);
        Py_XDECREF(size);
    } else {
        PyErr_NoMemory();
    }
    return NULL;
}

static PyObject *py_fit_jpeg(PyObject *Py_UNUSED(module), PyObject *args)
{
    Loans loans = {0};
    Request request;
    PyObject *given;
    Tensor file;
    JpegLimits limits = {.bytes = LLONG_MAX};
    if (!PyArg_ParseTuple(args, "OO!OOL|L:fit_jpeg", &given, &PyTuple_Type, &request.given_target, &request.given_out,
                          &request.given_crop, &limits.pixels, &limits.bytes) ||
        !borrow(&loans, given, "jpeg", UINT8, &file) || !read_request(&loans, &request))
        return finish(&loans, NULL);

    Jpeg jpeg;
    PyThreadState *thread = PyEval_SaveThread();
    JpegStatus status = jpeg_decode(file.data, file.count, limits, request.crop, 1, &request.target, &jpeg);
    if (status == JPEG_DECODED && !fit(&jpeg.picture, &jpeg.plan, &request.target))
        status = JPEG_NO_MEMORY;
    PyEval_RestoreThread(thread);

    return finish(&loans, status == JPEG_DECODED ? placement(&jpeg.plan) : refuse(status, &jpeg));
}

static PyObject *py_jpeg_size(PyObject *Py_UNUSED(module), PyObject *args)
{
    Loans loans = {0};
    PyObject *given, *given_target;
    Tensor file, table;
    Target target = {0};
    JpegLimits limits;
    if (!PyArg_ParseTuple(args, "OO!L|L:jpeg_size", &given, &PyTuple_Type, &given_target, &limits.pixels,
                          &limits.bytes) ||
        !borrow(&loans, given, "jpeg", UINT8, &file) || !read_target(&loans, given_target, &target, &table))
        return finish(&loans, NULL);
    Jpeg jpeg;
    limits.bytes = -1; /* so that it stops after the header */
    JpegStatus status = jpeg_decode(file.data, file.count, limits, (double[]){0, 0, 1, 1}, 1, &target, &jpeg);
    if (status != JPEG_NEEDS_ROOM)
        return finish(&loans, refuse(status, &jpeg));
    return finish(&loans, Py_BuildValue("ii", jpeg.plan.upright[0], jpeg.plan.upright[1]));
}

/* A decoded JPEG with its own memory, so that it outlasts the call. */
typedef struct {
    Jpeg jpeg;
    int planes;
    uint8_t samples[];
} KeptJpeg;

static const char KEPT_JPEG[] = "inferd._native.DecodedJpeg";

static void free_kept(PyObject *capsule) { free(PyCapsule_GetPointer(capsule, KEPT_JPEG)); }

static PyObject *keep(const Jpeg *jpeg, const Target *target)
{
    KeptJpeg *kept = malloc(sizeof *kept + jpeg->picture_bytes);
    if (!kept)
        return PyErr_NoMemory();
    const Plane *planes = jpeg->picture.planes;
    kept->jpeg = *jpeg;
    kept->planes = planes_needed(jpeg->picture.colour, target);
    memcpy(kept->samples, planes[0].data, jpeg->picture_bytes);
    for (int c = 0; c < kept->planes; c++)
        kept->jpeg.picture.planes[c].data = kept->samples + (planes[c].data - planes[0].data);
    PyObject *capsule = PyCapsule_New(kept, KEPT_JPEG, free_kept);
    if (!capsule)
        free(kept);
    return capsule;
}

static PyObject *py_decode_jpeg(PyObject *Py_UNUSED(module), PyObject *args)
{
    Loans loans = {0};
    PyObject *given, *given_target, *given_crops;
    Tensor file, table;
    Target target = {0};
    JpegLimits limits = {.bytes = LLONG_MAX};
    if (!PyArg_ParseTuple(args, "OO!O!L|L:decode_jpeg", &given, &PyTuple_Type, &given_target, &PyTuple_Type,
                          &given_crops, &limits.pixels, &limits.bytes) ||
        !borrow(&loans, given, "jpeg", UINT8, &file) || !read_target(&loans, given_target, &target, &table) ||
        !require(PyTuple_GET_SIZE(given_crops) > 0, "crops must not be empty"))
        return finish(&loans, NULL);
    size_t count = PyTuple_GET_SIZE(given_crops), read = 0;
    double *crops = malloc(count * 4 * sizeof *crops);
    while (crops && read < count && read_crop(PyTuple_GET_ITEM(given_crops, read), crops + 4 * read))
        read++;
    PyObject *result = crops ? NULL : PyErr_NoMemory();
    if (read == count) {
        Jpeg jpeg;
        PyThreadState *thread = PyEval_SaveThread();
        JpegStatus status = jpeg_decode(file.data, file.count, limits, crops, count, &target, &jpeg);
        PyEval_RestoreThread(thread);
        result = status == JPEG_DECODED ? keep(&jpeg, &target) : refuse(status, &jpeg);
    }
    free(crops);
    return finish(&loans, result);
}

static bool lies_within(Span inner, Span outer)
{
    return inner.start >= outer.start && inner.start + inner.size <= outer.start + outer.size;
}

static PyObject *py_fit_decoded(PyObject *Py_UNUSED(module), PyObject *args)
{
    Loans loans = {0};
    Request request;
    PyObject *given;
    const KeptJpeg *kept;
    if (!PyArg_ParseTuple(args, "OO!OO:fit_decoded", &given, &PyTuple_Type, &request.given_target, &request.given_out,
                          &request.given_crop) ||
        !(kept = PyCapsule_GetPointer(given, KEPT_JPEG)) || !read_request(&loans, &request))
        return finish(&loans, NULL);
    const Jpeg *jpeg = &kept->jpeg;
    Plan plan = plan_fit(jpeg->width, jpeg->height, jpeg->plan.orientation, request.crop, &request.target);
    if (!require(lies_within(plan.region[0], jpeg->plan.region[0]) &&
                     lies_within(plan.region[1], jpeg->plan.region[1]) &&
                     planes_needed(jpeg->picture.colour, &request.target) <= kept->planes,
                 "the JPEG was not decoded for this crop and target"))
        return finish(&loans, NULL);
    return finish(&loans, fit_picture(jpeg->picture, jpeg->width, jpeg->height, plan.orientation, &request));
}

static PyObject *py_fit_pixels(PyObject *Py_UNUSED(module), PyObject *args)
{
    Loans loans = {0};
    Request request;
    PyObject *given;
    Tensor pixels;
    int width, height, channels, orientation;
    if (!PyArg_ParseTuple(args, "OiiiiO!OO:fit_pixels", &given, &width, &height, &channels, &orientation, &PyTuple_Type,
                          &request.given_target, &request.given_out, &request.given_crop) ||
        !borrow(&loans, given, "pixels", UINT8, &pixels) || !read_request(&loans, &request) ||
        !check_size(width, height) ||
        !require(channels == 1 || channels == 3 || channels == 4, "pixels must have 1, 3 or 4 channels") ||
        !require(orientation >= 1 && orientation <= 8, "orientation must be 1 to 8") ||
        !require(pixels.count == (size_t)width * height * channels, "pixels must hold %d x %d x %d bytes", height,
                 width, channels))
        return finish(&loans, NULL);
    Picture picture = packed_picture(pixels.data, width, channels);
    return finish(&loans, fit_picture(picture, width, height, orientation, &request));
}

static PyObject *py_fit_frame(PyObject *Py_UNUSED(module), PyObject *args)
{
    Loans loans = {0};
    Request request;
    PyObject *given;
    Tensor planes;
    int width, height, full_range, bt709;
    if (!PyArg_ParseTuple(args, "OiippO!OO:fit_frame", &given, &width, &height, &full_range, &bt709, &PyTuple_Type,
                          &request.given_target, &request.given_out, &request.given_crop) ||
        !borrow(&loans, given, "planes", UINT8, &planes) || !read_request(&loans, &request) ||
        !check_size(width, height) ||
        !require(planes.count >= (size_t)width * height + 2 * (size_t)((width + 1) / 2) * ((height + 1) / 2),
                 "planes are too short for %d x %d", width, height))
        return finish(&loans, NULL);
    Picture picture = frame_picture(planes.data, width, height, full_range, bt709);
    return finish(&loans, fit_picture(picture, width, height, 1, &request));
}

static PyObject *py_encode_jpeg(PyObject *Py_UNUSED(module), PyObject *args)
{
    Loans loans = {0};
    PyObject *given;
    Tensor pixels;
    int width, height, quality;
    if (!PyArg_ParseTuple(args, "Oiii:encode_jpeg", &given, &width, &height, &quality) ||
        !borrow(&loans, given, "pixels", UINT8, &pixels) || !check_size(width, height) ||
        !require(width <= MAX_JPEG_SIDE && height <= MAX_JPEG_SIDE, "a JPEG cannot be %d x %d", width, height) ||
        !require(pixels.count == (size_t)width * height * 3, "pixels must hold %d x %d x 3 bytes", height, width))
        return finish(&loans, NULL);
    uint8_t *file;
    unsigned long size;
    PyThreadState *thread = PyEval_SaveThread();
    bool done = jpeg_encode(pixels.data, width, height, quality, &file, &size);
    PyEval_RestoreThread(thread);
    PyObject *result = done ? PyBytes_FromStringAndSize((char *)file, size) : PyErr_NoMemory();
    free(file);
    return finish(&loans, result);
}

static PyObject *py_to_planes(PyObject *Py_UNUSED(module), PyObject *args)
{
    Loans loans = {0};
    PyObject *given[2];
    Tensor pixels, planes;
    int width, height;
    if (!PyArg_ParseTuple(args, "OiiO:to_planes", &given[0], &width, &height, &given[1]) ||
        !borrow(&loans, given[0], "pixels", UINT8, &pixels) ||
        !borrow(&loans, given[1], "planes", UINT8 | WRITABLE, &planes) || !check_size(width, height) ||
        !require(width % 2 == 0 && height % 2 == 0, "a video's sides must be even, not %d x %d", width, height) ||
        !require(pixels.count == (size_t)width * height * 4, "pixels must hold %d x %d x 4 bytes", height, width) ||
        !require(planes.count == pixels.count / 8 * 3, "planes must hold %zu bytes", pixels.count / 8 * 3))
        return finish(&loans, NULL);
    PyThreadState *thread = PyEval_SaveThread();
    to_planes(pixels.data, width, height, (uint8_t *)planes.data);
    PyEval_RestoreThread(thread);
    return finish(&loans, Py_NewRef(Py_None));
}

static PyObject *py_use_reduced_decoder(PyObject *Py_UNUSED(module), PyObject *enabled)
{
    reduced_enabled = enabled == Py_True;
    Py_RETURN_NONE;
}

int add_pictures(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"fit_jpeg", py_fit_jpeg, METH_VARARGS, NULL},
        {"jpeg_size", py_jpeg_size, METH_VARARGS, NULL},
        {"decode_jpeg", py_decode_jpeg, METH_VARARGS, NULL},
        {"fit_decoded", py_fit_decoded, METH_VARARGS, NULL},
        {"fit_pixels", py_fit_pixels, METH_VARARGS, NULL},
        {"fit_frame", py_fit_frame, METH_VARARGS, NULL},
        {"encode_jpeg", py_encode_jpeg, METH_VARARGS, NULL},
        {"to_planes", py_to_planes, METH_VARARGS, NULL},
        {"use_reduced_decoder", py_use_reduced_decoder, METH_O, NULL},
        {0},
    };
    jpeg_setup();
    picture_error = PyErr_NewException("inferd._native.PictureError", PyExc_ValueError, NULL);
    if (PyModule_AddObjectRef(module, "PictureError", picture_error) < 0)
        return -1;
    picture_too_large = PyErr_NewException("inferd._native.PictureTooLarge", picture_error, NULL);
    if (PyModule_AddObjectRef(module, "PictureTooLarge", picture_too_large) < 0)
        return -1;
    picture_needs_room = PyErr_NewException("inferd._native.PictureNeedsRoom", picture_error, NULL);
    if (PyModule_AddObjectRef(module, "PictureNeedsRoom", picture_needs_room) < 0)
        return -1;
    return PyModule_AddFunctions(module, functions);
}
