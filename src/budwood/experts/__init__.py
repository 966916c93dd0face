"""budwood's own method: small experts on one frozen backbone, grown and chosen without task ids."""
