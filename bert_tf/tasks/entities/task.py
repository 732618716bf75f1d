"""Names the model and the serving graph of the entities task."""

from bert_tf.model.heads import TokenClassifier
from bert_tf.tasks.entities.pipeline import EntityFinder
from bert_tf.tasks.task import Task

TASK = Task(TokenClassifier, EntityFinder)
