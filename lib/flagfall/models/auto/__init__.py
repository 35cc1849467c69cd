"""The `auto` kind: boosted trees and a small network, blended by their errors on held-out rows."""
