"""Operations on a pipeline from outside its workers, such as submit and audit."""
