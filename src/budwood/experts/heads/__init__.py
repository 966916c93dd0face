"""From statistics to class scores and `unknown`, in closed form, and how they are validated."""
