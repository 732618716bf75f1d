from bert_tf.model.heads import TokenClassifier
from bert_tf.tasks.entities.pipeline import EntityFinder
from bert_tf.tasks.task import Task

TASK = Task(TokenClassifier, EntityFinder)
