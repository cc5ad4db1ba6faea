from unittest import TestCase

from app import total


class Total(TestCase):
    def test_each_item_counts(self):
        self.assertEqual(total([(150, 2)]), "$3.00")
