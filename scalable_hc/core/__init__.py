"""From rows to a model: micro-clusters, trees and segments. Arrays only."""
