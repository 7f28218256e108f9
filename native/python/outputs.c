/* Bindings: tensors into results. */
#include "binding.h"
#include "detect.h"
#include "embedding.h"
#include "masks.h"
#include "outline.h"
#include "scratch.h"

static bool read_allowed(PyObject *given, Allowed *allowed)
{
    *allowed = (Allowed){0};
    if (given == Py_None)
        return true;
    allowed->flags = (const uint8_t *)PyBytes_AsString(given);
    allowed->count = allowed->flags ? PyBytes_GET_SIZE(given) : 0;
    return allowed->flags;
}

/* A converter for "O&". The tuple keeps `allowed` alive. */
static int read_selection(PyObject *given, void *address)
{
    Selection *selection = address;
    Py_ssize_t max_results;
    PyObject *allowed;
    if (!require(PyTuple_Check(given), "selection must be a tuple") ||
        !PyArg_ParseTuple(given, "fffnO:selection", &selection->threshold, &selection->iou, &selection->sigma,
                          &max_results, &allowed))
        return false;
    selection->max_results = max_results;
    return require(!isnan(selection->threshold), "threshold must be a number") &&
           require(selection->iou >= 0 && selection->iou <= 1, "iou must be 0 to 1") &&
           require(selection->sigma >= 0, "sigma must be 0 or more") &&
           require(max_results >= 0, "max_results must be 0 or more") && read_allowed(allowed, &selection->allowed);
}

static bool has_shape(const Tensor *tensor, const char *name, size_t rows, size_t columns)
{
    return require(tensor->rows == rows && tensor->columns == columns, "%s must be [%zu, %zu], not [%zu, %zu]", name,
                   rows, columns, tensor->rows, tensor->columns);
}

static PyObject *keypoints_of(const BlazeFace *model, size_t row)
{
    PyObject *list = PyList_New(0);
    for (size_t field = 4; list && field < model->regressors.columns; field += 2)
        append(&list, Py_BuildValue("ff", blazeface_position(model, row, field),
                                    blazeface_position(model, row, field + 1)));
    return list;
}

/* Takes the GIL back and lists the detections: with keypoints if there is a `face` model, else with their rows. */
static PyObject *report(PyThreadState *thread, bool done, const Detections *detections, const BlazeFace *face)
{
    PyEval_RestoreThread(thread);
    if (!done)
        return PyErr_NoMemory();
    /* A finaliser run by the collector could call this module, and reuse the scratch memory being read. */
    int collecting = PyGC_Disable();
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < detections->ranking.count; i++) {
        const Found *found = &detections->ranking.found[i];
        const Candidate *candidate = &detections->candidates[found->row];
        const float *box = candidate->box;
        PyObject *last = face ? keypoints_of(face, candidate->row) : PyLong_FromLong(candidate->row);
        append(&list, Py_BuildValue("if(ffff)N", found->label, found->score, box[0], box[1], box[2], box[3], last));
    }
    if (collecting)
        PyGC_Enable();
    return list;
}

static PyObject *py_top_k(PyObject *Py_UNUSED(module), PyObject *args)
{
    Loans loans = {0};
    PyObject *given, *given_allowed = Py_None;
    Quant quant;
    Py_ssize_t k;
    float threshold;
    Tensor scores;
    Allowed allowed;
    if (!PyArg_ParseTuple(args, "O(di)nf|O:top_k", &given, &quant.scale, &quant.zero_point, &k, &threshold,
                          &given_allowed) ||
        !borrow_quantised(&loans, given, "scores", quant, &scores) || !read_allowed(given_allowed, &allowed) ||
        !require(k >= 0, "k must be 0 or more") || !require(!isnan(threshold), "threshold must be a number"))
        return finish(&loans, NULL);
    Ranking ranking = new_ranking(k, threshold);
    PyThreadState *thread = PyEval_SaveThread();
    bool done = top_k(&scores, allowed, &ranking);
    PyEval_RestoreThread(thread);
    int collecting = PyGC_Disable(); /* as in `report` */
    PyObject *list = done ? PyList_New(0) : PyErr_NoMemory();
    for (size_t i = 0; list && i < ranking.count; i++)
        append(&list, Py_BuildValue("if", ranking.found[i].label, ranking.found[i].score));
    if (collecting)
        PyGC_Enable();
    return finish(&loans, list);
}

static PyObject *py_nms(PyObject *Py_UNUSED(module), PyObject *args)
{
    Loans loans = {0};
    PyObject *given_boxes, *given_scores;
    Selection selection;
    int center = false;
    Tensor boxes, scores;
    if (!PyArg_ParseTuple(args, "OOO&|p:nms", &given_boxes, &given_scores, read_selection, &selection, &center) ||
        !borrow(&loans, given_boxes, "boxes", FLOAT32, &boxes) ||
        !borrow(&loans, given_scores, "scores", FLOAT32, &scores) ||
        !require(scores.columns > 0, "scores must have a class") || !has_shape(&boxes, "boxes", scores.rows, 4))
        return finish(&loans, NULL);
    Detections found;
    PyThreadState *thread = PyEval_SaveThread();
    return finish(&loans, report(thread, detect_boxes(&boxes, &scores, center, &selection, &found), &found, NULL));
}

static PyObject *py_yolo(PyObject *Py_UNUSED(module), PyObject *args)
{
    Loans loans = {0};
    PyObject *given;
    Quant quant;
    Selection selection;
    int channels_first, objectness;
    Py_ssize_t classes = 0;
    Tensor output;
    if (!PyArg_ParseTuple(args, "O(di)O&pp|n:yolo", &given, &quant.scale, &quant.zero_point, read_selection, &selection,
                          &channels_first, &objectness, &classes) ||
        !borrow_quantised(&loans, given, "output", quant, &output))
        return finish(&loans, NULL);
    Py_ssize_t room = (Py_ssize_t)(channels_first ? output.rows : output.columns) - 4 - objectness;
    if (!require(room > 0, "output has no class scores") ||
        !require(classes >= 0 && classes <= room, "output has no room for %zd classes", classes))
        return finish(&loans, NULL);
    Detections found;
    PyThreadState *thread = PyEval_SaveThread();
    bool done = detect_yolo(&output, channels_first, objectness, classes ? classes : room, &selection, &found);
    return finish(&loans, report(thread, done, &found, NULL));
}

static PyObject *py_ssd_anchors(PyObject *Py_UNUSED(module), PyObject *args)
{
    Loans loans = {0};
    PyObject *given[3];
    Quant q[3];
    Selection selection;
    Tensor scores, offsets, anchors;
    if (!PyArg_ParseTuple(args, "O(di)O(di)O(di)O&:ssd_anchors", &given[0], &q[0].scale, &q[0].zero_point, &given[1],
                          &q[1].scale, &q[1].zero_point, &given[2], &q[2].scale, &q[2].zero_point, read_selection,
                          &selection) ||
        !borrow_quantised(&loans, given[0], "scores", q[0], &scores) ||
        !borrow_quantised(&loans, given[1], "offsets", q[1], &offsets) ||
        !borrow_quantised(&loans, given[2], "anchors", q[2], &anchors) ||
        !require(scores.columns > 1, "scores must have a class besides the background") ||
        !has_shape(&offsets, "offsets", scores.rows, 4) || !has_shape(&anchors, "anchors", scores.rows, 4))
        return finish(&loans, NULL);
    Detections found;
    PyThreadState *thread = PyEval_SaveThread();
    return finish(&loans, report(thread, detect_ssd(&scores, &offsets, &anchors, &selection, &found), &found, NULL));
}

static PyObject *py_blazeface(PyObject *Py_UNUSED(module), PyObject *args)
{
    Loans loans = {0};
    PyObject *given[3];
    Quant q[2];
    Selection selection;
    BlazeFace model;
    if (!PyArg_ParseTuple(args, "O(di)O(di)OiiO&:blazeface", &given[0], &q[0].scale, &q[0].zero_point, &given[1],
                          &q[1].scale, &q[1].zero_point, &given[2], &model.size[0], &model.size[1], read_selection,
                          &selection) ||
        !borrow_quantised(&loans, given[0], "logits", q[0], &model.logits) ||
        !borrow_quantised(&loans, given[1], "regressors", q[1], &model.regressors) ||
        !borrow(&loans, given[2], "centers", FLOAT32, &model.centers) ||
        !require(model.size[0] > 0 && model.size[1] > 0, "width and height must be positive") ||
        !require(model.regressors.columns >= 4 && model.regressors.columns % 2 == 0,
                 "regressors must be a box and pairs of x and y") ||
        !has_shape(&model.regressors, "regressors", model.logits.count, model.regressors.columns) ||
        !has_shape(&model.centers, "centers", model.logits.count, 2))
        return finish(&loans, NULL);
    Detections found;
    PyThreadState *thread = PyEval_SaveThread();
    return finish(&loans, report(thread, detect_blazeface(&model, &selection, &found), &found, &model));
}

static PyObject *py_candidates(PyObject *Py_UNUSED(module), PyObject *args)
{
    Loans loans = {0};
    PyObject *given;
    Quant quant;
    float threshold;
    int channels_first;
    Py_ssize_t first;
    Tensor scores;
    if (!PyArg_ParseTuple(args, "O(di)fpn:candidates", &given, &quant.scale, &quant.zero_point, &threshold,
                          &channels_first, &first) ||
        !borrow_quantised(&loans, given, "scores", quant, &scores) ||
        !require(first >= 0 && (size_t)first < (channels_first ? scores.rows : scores.columns),
                 "scores have no class %zd", first))
        return finish(&loans, NULL);
    size_t count = channels_first ? scores.columns : scores.rows;
    uint8_t *marks = scratch(SCRATCH_CANDIDATES, count);
    if (!marks)
        return finish(&loans, PyErr_NoMemory());
    mark_candidates(&scores, channels_first, first, threshold_for(&scores, threshold), marks);
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < count; i++)
        if (marks[i])
            append(&list, PyLong_FromSize_t(i));
    return finish(&loans, list);
}

/* The number at place `i` of a list, if that is under `count`. */
static bool read_cell(PyObject *list, Py_ssize_t i, size_t count, size_t *cell)
{
    *cell = PyLong_AsSize_t(PyList_GET_ITEM(list, i));
    return !PyErr_Occurred() && require(*cell < count, "a map of %zu cells has no cell %zu", count, *cell);
}

static PyObject *py_copy_cells(PyObject *Py_UNUSED(module), PyObject *args)
{
    Loans loans = {0};
    PyObject *given[2], *cells, *slots;
    Py_ssize_t channels;
    int planar;
    Tensor source, target;
    if (!PyArg_ParseTuple(args, "OO!OO!np:copy_cells", &given[0], &PyList_Type, &cells, &given[1], &PyList_Type, &slots,
                          &channels, &planar) ||
        !borrow(&loans, given[0], "source", NUMBERS, &source) ||
        !borrow(&loans, given[1], "target", NUMBERS | WRITABLE, &target) ||
        !require(source.type == target.type, "source and target must be of one type") ||
        !require(channels > 0 && source.count % channels == 0 && target.count % channels == 0,
                 "source and target must be whole cells of %zd channels", channels) ||
        !require(PyList_GET_SIZE(cells) == PyList_GET_SIZE(slots), "each cell must have a slot"))
        return finish(&loans, NULL);
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(cells); i++) {
        size_t cell, slot;
        if (!read_cell(cells, i, source.count / channels, &cell) || !read_cell(slots, i, target.count / channels, &slot))
            return finish(&loans, NULL);
        copy_cell(&source, cell, &target, slot, channels, planar);
    }
    return finish(&loans, Py_NewRef(Py_None));
}

static PyObject *py_argmax(PyObject *Py_UNUSED(module), PyObject *args)
{
    Loans loans = {0};
    PyObject *given_scores, *given_mask;
    Quant quant;
    float threshold = 0.5f;
    Tensor scores, mask;
    if (!PyArg_ParseTuple(args, "O(di)O|f:argmax", &given_scores, &quant.scale, &quant.zero_point, &given_mask,
                          &threshold) ||
        !borrow_quantised(&loans, given_scores, "scores", quant, &scores) ||
        !borrow(&loans, given_mask, "mask", UINT8 | WRITABLE, &mask) ||
        !require(scores.columns >= 1 && scores.columns <= 256, "scores must have 1 to 256 classes") ||
        !require(mask.count == scores.rows, "mask must have %zu pixels, not %zu", scores.rows, mask.count))
        return finish(&loans, NULL);
    PyThreadState *thread = PyEval_SaveThread();
    argmax(&scores, threshold, (uint8_t *)mask.data);
    PyEval_RestoreThread(thread);
    return finish(&loans, Py_NewRef(Py_None));
}

static PyObject *py_segments(PyObject *Py_UNUSED(module), PyObject *args)
{
    Loans loans = {0};
    PyObject *given;
    Py_ssize_t width;
    Tensor mask;
    if (!PyArg_ParseTuple(args, "On:segments", &given, &width) || !borrow(&loans, given, "mask", UINT8, &mask) ||
        !require(width > 0 && mask.count % width == 0, "mask must be whole rows of %zd pixels", width))
        return finish(&loans, NULL);
    Segment segments[256];
    PyThreadState *thread = PyEval_SaveThread();
    measure_segments(mask.data, width, mask.count / width, segments);
    PyEval_RestoreThread(thread);
    PyObject *list = PyList_New(0);
    for (int label = 0; list && label < 256; label++) {
        const Segment *s = &segments[label];
        if (s->pixels)
            append(&list, Py_BuildValue("in(nnnn)", label, s->pixels, s->left, s->top, s->right, s->bottom));
    }
    return finish(&loans, list);
}

static PyObject *py_outlines(PyObject *Py_UNUSED(module), PyObject *args)
{
    Loans loans = {0};
    PyObject *given;
    float tolerance;
    Tensor field;
    if (!PyArg_ParseTuple(args, "Of:outlines", &given, &tolerance) || !borrow(&loans, given, "field", FLOAT32, &field))
        return finish(&loans, NULL);
    Outlines found;
    PyThreadState *thread = PyEval_SaveThread();
    bool done = trace_outlines(field.data, field.columns, field.rows, tolerance, &found);
    PyEval_RestoreThread(thread);
    int collecting = PyGC_Disable(); /* as in `report` */
    PyObject *list = done ? PyList_New(0) : PyErr_NoMemory();
    for (size_t i = 0; list && i < found.count;) {
        PyObject *points = PyList_New(0);
        for (bool last = false; points && !last; last = found.points[i++].last)
            append(&points, Py_BuildValue("ff", found.points[i].x, found.points[i].y));
        append(&list, points);
    }
    if (collecting)
        PyGC_Enable();
    return finish(&loans, list);
}

static PyObject *py_embedding_mean(PyObject *Py_UNUSED(module), PyObject *args)
{
    Loans loans = {0};
    PyObject *given[4];
    Tensor table, scales, ids, out;
    if (!PyArg_ParseTuple(args, "OOOO:embedding_mean", &given[0], &given[1], &given[2], &given[3]) ||
        !borrow(&loans, given[0], "table", UINT8, &table) || !borrow(&loans, given[1], "scales", FLOAT32, &scales) ||
        !borrow(&loans, given[2], "ids", INT64, &ids) || !borrow(&loans, given[3], "out", FLOAT32 | WRITABLE, &out) ||
        !require(table.count > 0, "table is empty") || !require(ids.count > 0, "ids is empty") ||
        !require(scales.count == table.rows, "scales must have %zu values", table.rows) ||
        !require(out.count == table.columns, "out must have %zu values", table.columns))
        return finish(&loans, NULL);
    int64_t bad_id;
    PyThreadState *thread = PyEval_SaveThread();
    bool done = embedding_mean(&table, scales.data, ids.data, ids.count, (float *)out.data, &bad_id);
    PyEval_RestoreThread(thread);
    PyObject *id = done ? NULL : PyLong_FromLongLong(bad_id);
    if (id)
        PyErr_SetObject(PyExc_IndexError, id);
    Py_XDECREF(id);
    return finish(&loans, done ? Py_NewRef(Py_None) : NULL);
}

int add_outputs(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"top_k", py_top_k, METH_VARARGS, NULL},
        {"nms", py_nms, METH_VARARGS, NULL},
        {"yolo", py_yolo, METH_VARARGS, NULL},
        {"ssd_anchors", py_ssd_anchors, METH_VARARGS, NULL},
        {"blazeface", py_blazeface, METH_VARARGS, NULL},
        {"candidates", py_candidates, METH_VARARGS, NULL},
        {"copy_cells", py_copy_cells, METH_VARARGS, NULL},
        {"argmax", py_argmax, METH_VARARGS, NULL},
        {"segments", py_segments, METH_VARARGS, NULL},
        {"outlines", py_outlines, METH_VARARGS, NULL},
        {"embedding_mean", py_embedding_mean, METH_VARARGS, NULL},
        {0},
    };
    return PyModule_AddFunctions(module, functions);
}
