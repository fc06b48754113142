"""Operations on pixels: conversion, resampling, pyramids and motion blur."""
