"""Loads an export as TF Serving does (the v1 loader, a session, a PredictRequest), without our package.

Usage: serve_like_tf_serving.py VERSION_FOLDER < columns.json
"""

import json
import sys

sys.modules["bert_tf"] = sys.modules["data_prep"] = None

import tensorflow as tf  # noqa: E402
import tensorflow_text  # noqa: E402, F401
from tensorflow_serving.apis import predict_pb2, prediction_log_pb2  # noqa: E402

folder = sys.argv[1]
warm_up = tf.data.TFRecordDataset(f"{folder}/assets.extra/tf_serving_warmup_requests")
requests = [prediction_log_pb2.PredictionLog.FromString(record.numpy()).predict_log.request for record in warm_up]
request = predict_pb2.PredictRequest()
request.model_spec.signature_name = "serving_default"
for name, values in json.load(sys.stdin).items():
    request.inputs[name].CopyFrom(tf.make_tensor_proto(values))

with tf.compat.v1.Session(graph=tf.Graph()) as session:
    signatures = tf.compat.v1.saved_model.load(session, ["serve"], folder).signature_def
    for each in [*requests, request]:
        signature = signatures[each.model_spec.signature_name]
        feed = {signature.inputs[name].name: tf.make_ndarray(tensor) for name, tensor in each.inputs.items()}
        outputs = session.run({name: info.name for name, info in signature.outputs.items()}, feed)
print(json.dumps({name: values.tolist() for name, values in outputs.items()}, default=bytes.decode))
