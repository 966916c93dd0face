"""The verbs for subjects: a finder says where they are, and the experts say what each is."""
