from django.db import models


class Order(models.Model):
    """Written in the transaction that dispatches its jobs, so it exists if and only if they must."""

    id = models.CharField(primary_key=True, max_length=40)
    workload = models.CharField(max_length=20)
    size = models.IntegerField()
    balance = models.IntegerField(default=0)
    workflow_id = models.CharField(max_length=64, default="")

    def __str__(self):
        return self.id

    def key(self, part):
        return f"{self.id}/{part}"

    @property
    def keys(self):
        return [self.key(index) for index in range(self.size)]


class Entry(models.Model):
    """A row that a workflow's atomic step or undo writes. Nothing but the step keeps it from being written twice."""

    order = models.ForeignKey(Order, models.CASCADE)
    text = models.TextField()

    def __str__(self):
        return self.text
