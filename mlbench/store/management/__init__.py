"""Operations on stored results: filtering, deletion and merging."""
