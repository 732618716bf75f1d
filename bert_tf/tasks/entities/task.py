from bert_tf.model.heads import TokenClassifier
from bert_tf.tasks.entities.pipeline import EntityFinder
from bert_tf.tasks.entities.problem import Entities
from bert_tf.tasks.problem import Task

TASK = Task(TokenClassifier, Entities, EntityFinder)
