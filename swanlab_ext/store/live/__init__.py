"""A run that SwanLab's SDK keeps open inside a training process, on any release from 0.7 on."""
